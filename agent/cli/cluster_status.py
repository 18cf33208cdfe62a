"""Runs `cluster status`, once or live."""

import gc
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent.cli.configs import load_cluster_config
from agent.cluster.agents import ask_agents
from agent.cluster.document import cluster_document
from agent.cluster.rules.overview import overview
from agent.cluster.swarm import read_swarm
from agent.config.schema import Config
from agent.jobs.document import jobs_document
from agent.util.errors import AgentError, Exit

_SCHEDULER_PAUSE = 1.2  # longer than it puts off a pass
_EXITS = {"ok": Exit.OK, "drift": Exit.FAILED, "unknown": Exit.UNKNOWN}


def show_cluster(given: Path | None, *, as_json: bool) -> Exit:
    """Prints the swarm's GPUs once, and returns the exit code for the verdict."""
    gc.disable()  # it would scan a large swarm over and over, in a process that is about to end
    cluster = scan_swarm(load_cluster_config(given))
    if as_json:
        print(json.dumps(cluster, indent=2))
    else:
        from agent.cluster.screen import cluster_blocks  # rich is slow to load
        from agent.jobs.screen import queue_blocks
        from agent.util.screen import console_for, show

        show(cluster_blocks(cluster, console_for(sys.stdout).width, queue_blocks(cluster)))
    return _EXITS[cluster["verdict"]]


def watch_cluster(given: Path | None) -> None:
    """Keeps the swarm's screen live, reading the swarm again for each frame."""
    from agent.cli.live import Frame, keep_live
    from agent.cluster.screen import LiveCluster
    from agent.jobs.screen import queue_blocks

    def frames(config: Config) -> Iterator[Frame[dict[str, Any]]]:
        while True:
            try:
                yield Frame(scan_swarm(config), time.strftime("as of %H:%M:%S"))
            except AgentError as error:
                yield Frame(error, "trying again")

    keep_live(frames(load_cluster_config(given)), LiveCluster(queue_blocks))


def scan_swarm(config: Config) -> dict[str, Any]:
    """Reads the swarm and its agents, and returns the `cluster status` document.

    Room may have come free this instant, so Swarm is blamed only after a second reading.
    """
    document = _read(config)
    if any(each["reason"] in ("stranded", "leaked") for each in document["pending"]):
        time.sleep(_SCHEDULER_PAUSE)
        document = _read(config)
    return document


def _read(config: Config) -> dict[str, Any]:
    swarm = read_swarm(config.docker)
    answers = ask_agents(swarm, config)
    cluster, queue = cluster_document(overview(swarm, answers)), jobs_document(swarm, answers)
    return cluster | {"jobs": queue["jobs"], "notes": cluster["notes"] + queue["notes"]}
