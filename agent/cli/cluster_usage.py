"""Runs `cluster history` and `cluster usage`. A sum that lacks a node says so, and exits 3."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from agent.cli.configs import load_cluster_config
from agent.cluster import screen
from agent.cluster.agents import ask_for
from agent.cluster.records import Answers, Swarm
from agent.cluster.rules.usage import coverage, history_rows, usage_rows
from agent.cluster.swarm import read_swarm
from agent.model.documents import SCHEMA, timestamp
from agent.model.phrases import listing
from agent.usage.spreadsheet import usage_csv
from agent.util.errors import AgentError, Exit, NoAnswerError
from agent.util.say import say

_DAY = 86400.0


def show_history(
    given: Path | None, *, since: float | None, at: float | None, gpu: str | None, as_json: bool
) -> Exit:
    """Prints the merged history of all nodes, by default for the last 24 hours."""
    now = time.time()
    if at is not None:
        start, query = at, {"at": _exactly(at)}
    else:
        start = now - _DAY if since is None else since
        query = {"since": _exactly(start)}
    swarm, answers = _ask(given, "history", query | ({"gpu": gpu} if gpu else {}))
    period = {"since": timestamp(start), "at": "" if at is None else timestamp(at)}
    history = {"schema": SCHEMA} | period | history_rows(swarm, answers) | coverage(swarm, answers)
    if not history["missing"] and not any(a.document.get("knows_gpu") for a in answers.values()):
        raise AgentError(
            f"No node has recorded one GPU that is {gpu!r}.", "Give an index or a UUID."
        )
    if as_json:
        print(json.dumps(history, indent=2))
    else:
        screen.print_history(history, now)
    return _name_the_missing(history)


def show_usage(
    given: Path | None, *, since: float | None, by: str, as_json: bool, as_csv: bool
) -> Exit:
    """Prints GPU-hours summed over all nodes, as a table, JSON or CSV."""
    query = {"by": by} if since is None else {"by": by, "since": _exactly(since)}
    swarm, answers = _ask(given, "usage", query)
    usage = {
        "schema": SCHEMA,
        "since": "" if since is None else timestamp(since),
        "by": by,
        "rows": usage_rows(swarm, answers, by),
        **coverage(swarm, answers),
    }
    if as_json:
        print(json.dumps(usage, indent=2))
    elif as_csv:
        print(usage_csv(usage), end="")
    else:
        screen.print_usage(usage)
    return _name_the_missing(usage)


def _exactly(moment: float) -> str:
    """Writes a moment so that it is the same for every node, whatever its time zone."""
    return f"@{moment:.3f}"


def _ask(
    given: Path | None, route: Literal["usage", "history"], query: Mapping[str, str]
) -> tuple[Swarm, Answers]:
    config = load_cluster_config(given)
    swarm = read_swarm(config.docker)
    answers = ask_for(route, swarm, config, query)
    if all(answer.state != "ok" for answer in answers.values()):
        names = listing(node.hostname for node in swarm.nodes)
        raise NoAnswerError(
            f"No agent gave its records; missing: {names}. {answers[swarm.nodes[0].id].problem}",
            "Each node keeps its own. `swarm-gpu-agent cluster status` shows what is in the way.",
        )
    return swarm, answers


def _name_the_missing(document: Mapping[str, Any]) -> Exit:
    """Names the nodes that were not counted, and returns the exit code.

    It writes to stderr, so that the names are also seen where the sums go into a file.
    """
    for node in document["nodes"]:
        if node["agent"] != "ok" and node["hostname"] in document["missing"]:
            say(f"Not counted: {node['hostname']}. {node['problem']}", err=True)
    return Exit.UNKNOWN if document["missing"] else Exit.OK
