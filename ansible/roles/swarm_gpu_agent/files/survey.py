"""On a node: prints what a rollout needs to know of it, as JSON. It changes nothing.

Arguments: the agent's command, its home, and --no-driver if the node needs none.
It must also run on a Python that is too old.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

OLDEST_PYTHON = (3, 10)
OLDEST_SYSTEMD = 249


def output(*argv: str) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, timeout=30).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def docker_state_and_info() -> tuple[str, dict[str, Any]]:
    # Any client would start a dockerd that someone has stopped.
    states = output("systemctl", "is-active", "docker.service", "docker.socket").split()
    if states[1:] == ["active"] and states[0] != "active":
        return states[0], {}
    info = json.loads(output("docker", "info", "--format={{json .}}") or "{}")
    return ("active", info) if info.get("ServerVersion") else ("not answering", {})


def problems(
    command: Path, docker: str, swarm: dict[str, Any], needs_driver: bool
) -> Iterator[str]:
    if sys.version_info < OLDEST_PYTHON:
        yield (
            f"{sys.executable} is Python {platform.python_version()}. Install 3.10 or later, and "
            "set swarm_gpu_agent_python to it."
        )
    if importlib.util.find_spec("venv") is None:
        yield f"{sys.executable} lacks its standard library. Install the package python3."
    systemd = re.match(r"systemd (\d+)", output("systemctl", "--version"))
    if not (systemd and int(systemd[1]) >= OLDEST_SYSTEMD and os.path.isdir("/run/systemd/system")):
        yield f"The node must run systemd {OLDEST_SYSTEMD} or later."
    if platform.libc_ver()[0] != "glibc":
        yield "The node must have glibc, as NVIDIA's driver does."
    if docker != "active":
        yield f"Docker is {docker}. Start it, or leave the node out with --limit."
    elif swarm["LocalNodeState"] != "active":
        yield f"Its Swarm state is {swarm['LocalNodeState']}. Have it join the swarm first."
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        if needs_driver:
            yield (
                "It has no libnvidia-ml.so.1. Install the NVIDIA driver or, if it has no GPU, take "
                "it out of gpu_nodes."
            )
    if command.exists() and not command.is_symlink():
        yield f"{command} is not a link. Run its `uninstall`, then remove it."


def main() -> None:
    command, home = map(Path, sys.argv[1:3])
    docker, info = docker_state_and_info()
    swarm = info.get("Swarm", {})
    address, record = swarm.get("NodeAddr", ""), home / "availability"
    survey = {
        "problems": list(problems(command, docker, swarm, "--no-driver" not in sys.argv)),
        "python": ".".join(platform.python_version_tuple()[:2]),
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
        "docker": docker,
        "id": swarm.get("NodeID", ""),
        "manages": bool(swarm.get("ControlAvailable")),
        "advertises": bool(info.get("GenericResources")),
        "address": f"[{address}]" if ":" in address else address,
        "agent": output("systemctl", "is-active", "swarm-gpu-agent.service"),
        "command_target": os.readlink(command) if command.is_symlink() else "",
        "releases": sorted(mark.parent.name for mark in home.glob("releases/*/complete")),
        "owed_availability": record.read_text().strip() if record.exists() else "",
    }
    print(json.dumps(survey))


if __name__ == "__main__":
    main()
