"""Runs `cluster history` and `cluster usage`. A sum that lacks a node says so, and exits 3."""

import json
import time
from pathlib import Path

from agent.cli.configs import load_cluster_config
from agent.cluster import screen
from agent.cluster.accounts import gather_history, gather_usage
from agent.cluster.swarm import read_nodes
from agent.model.documents import Document
from agent.model.phrases import listing
from agent.usage.spreadsheet import usage_csv
from agent.util.errors import AgentError, Exit, NoAnswerError
from agent.util.say import say


def show_history(
    given: Path | None,
    *,
    since: float | None,
    until: float | None,
    at: float | None,
    gpu: str | None,
    as_json: bool,
) -> Exit:
    """Prints the merged history of all nodes, by default for the last 24 hours."""
    config = load_cluster_config(given)
    swarm = read_nodes(config.docker)
    history = gather_history(swarm, config, since=since, until=until, at=at, gpu=gpu)
    _require_an_answer(history)
    if not history["missing"] and not history["knows_gpu"]:
        raise AgentError(
            f"No node has recorded one GPU that is {gpu!r}.", "Give an index or a UUID."
        )
    if as_json:
        print(json.dumps(history, indent=2))
    else:
        screen.print_history(history, time.time())
    return _name_the_missing(history)


def show_usage(
    given: Path | None,
    *,
    since: float | None,
    until: float | None,
    by: str,
    as_json: bool,
    as_csv: bool,
) -> Exit:
    """Prints GPU-hours summed over all nodes, as a table, JSON or CSV."""
    config = load_cluster_config(given)
    usage = gather_usage(read_nodes(config.docker), config, by, since=since, until=until)
    _require_an_answer(usage)
    if as_json:
        print(json.dumps(usage, indent=2))
    elif as_csv:
        print(usage_csv(usage), end="")
    else:
        screen.print_usage(usage)
    return _name_the_missing(usage)


def _require_an_answer(document: Document) -> None:
    nodes = document["nodes"]
    if all(node["agent"] != "ok" for node in nodes):
        names = listing(node["hostname"] for node in nodes)
        raise NoAnswerError(
            f"No agent gave its records; missing: {names}. {nodes[0]['problem']}",
            "Each node keeps its own. `swarm-gpu-agent cluster status` shows what is in the way.",
        )


def _name_the_missing(document: Document) -> Exit:
    """Names the nodes that were not counted, and returns the exit code.

    It writes to stderr, so that the names are also seen where the sums go into a file.
    """
    silent = [node for node in document["nodes"] if node["agent"] != "ok"]
    for node in silent:
        if node["hostname"] in document["missing"]:
            say(f"Not counted: {node['hostname']}. {node['problem']}", err=True)
    if others := [n["hostname"] for n in silent if n["hostname"] not in document["missing"]]:
        say(f"note: No agent answers on {listing(others)}, where no GPU is known.", err=True)
    return Exit.UNKNOWN if document["missing"] else Exit.OK
