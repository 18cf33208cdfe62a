"""Runs `cluster doctor`, `cluster cordon` and `cluster uncordon`, which the agents carry out."""

import json
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from agent.cli.configs import load_cluster_config
from agent.cluster import agents
from agent.cluster.doctor import doctor_blocks, doctor_document
from agent.cluster.rules.node_names import node_named
from agent.cluster.swarm import read_nodes
from agent.host.linux.users import operator
from agent.util.errors import Exit
from agent.util.say import say
from agent.util.screen import show

_EXITS = {"ok": Exit.OK, "faults": Exit.FAILED, "unknown": Exit.UNKNOWN}


def show_doctor(given: Path | None, *, as_json: bool) -> Exit:
    """Prints every node's set-up faults, and returns the exit code for the verdict."""
    config = load_cluster_config(given)
    swarm = read_nodes(config.docker)
    doctor = doctor_document(swarm, agents.ask_for("doctor", swarm, config, {}))
    if as_json:
        print(json.dumps(doctor, indent=2))
    else:
        show(doctor_blocks(doctor))
    return _EXITS[doctor["verdict"]]


def cordon(given: Path | None, node: str, gpu: str, reason: str) -> None:
    """Has a node's agent cordon one of its GPUs."""
    by = f"{operator()}@{socket.gethostname()}"
    _change(given, node, "cordon", {"gpu": gpu, "reason": reason, "by": by})


def uncordon(given: Path | None, node: str, gpu: str) -> None:
    """Has a node's agent lift the cordons on one of its GPUs."""
    _change(given, node, "uncordon", {"gpu": gpu})


def _change(
    given: Path | None, name: str, route: Literal["cordon", "uncordon"], query: Mapping[str, str]
) -> None:
    config = load_cluster_config(given)
    swarm = read_nodes(config.docker)
    node = node_named(name, swarm)
    for number, line in enumerate(agents.change(route, node, swarm, config, query)):
        say(line if number else f"{node.hostname}: {line}")
