"""On a manager, which may have an older Python: the swarm's view of a node.

spare NODE BATCH...               prints, as JSON, whether quorum outlasts the batch's restarts
await NODE SECONDS KIND=VALUE...  waits until the node is ready, and offers those GPUs
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from typing import Any


def docker(*arguments: str) -> str:
    argv = ["docker", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, timeout=60, check=True).stdout


def inspect(*ids: str) -> list[dict[str, Any]]:
    return list(json.loads(docker("node", "inspect", *ids)))


def is_reachable(manager: dict[str, Any]) -> bool:
    return bool(manager.get("ManagerStatus", {}).get("Reachability") == "reachable")


def quorum_obstacle(node: str, batch: list[str], managers: list[dict[str, Any]]) -> str:
    """The nodes of a batch restart together, so each counts all of them as gone."""
    if node not in (manager["ID"] for manager in managers):
        return ""
    left = sum(is_reachable(manager) for manager in managers if manager["ID"] not in batch)
    if left > len(managers) // 2:
        return ""
    return (
        f"dockerd must restart, which would lose quorum: {left} of {len(managers)} managers "
        "would be left. Add managers, or choose a time to run `swarm-gpu-agent sync "
        "--restart-docker` there."
    )


def mismatch(node: dict[str, Any], wanted: list[str]) -> str:
    if node["Status"]["State"] != "ready":
        return f"The manager sees the node as {node['Status']['State']}."
    if node["Spec"]["Role"] == "manager" and not is_reachable(node):
        return "The other managers cannot reach it."
    resources = node["Description"]["Resources"].get("GenericResources", ())
    specs = (each.get("NamedResourceSpec") or each["DiscreteResourceSpec"] for each in resources)
    seen = {f"{spec['Kind']}={spec.get('Value', 0)}" for spec in specs}
    missing = [entry for entry in wanted if entry not in seen]
    return f"The manager does not see {', '.join(missing)}." if missing else ""


def spare(node: str, batch: list[str]) -> None:
    managers = inspect(*docker("node", "ls", "--quiet", "--filter=role=manager").split())
    answer = {
        "obstacle": quorum_obstacle(node, batch, managers),
        "availability": inspect(node)[0]["Spec"]["Availability"],
    }
    print(json.dumps(answer))


def wait(node: str, seconds: float, wanted: list[str]) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            cause = mismatch(inspect(node)[0], wanted)
        except subprocess.CalledProcessError as error:  # the managers may be electing a leader
            cause = error.stderr.strip() or str(error)
        if not cause:
            return
        if time.monotonic() > deadline:
            sys.exit(cause)
        time.sleep(0.5)


if __name__ == "__main__":
    if sys.argv[1] == "spare":
        spare(sys.argv[2], sys.argv[3:])
    else:
        wait(sys.argv[2], float(sys.argv[3]), sys.argv[4:])
