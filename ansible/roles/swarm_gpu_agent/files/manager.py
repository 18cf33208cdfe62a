"""On a manager, which may have an older Python: waits until it sees what a rollout has set up.

offers SECONDS NODE KIND=VALUE...  that the node is ready, and offers those GPUs
hears SECONDS COMMAND NODE...      that `cluster status` has an answer from each node's agent
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any


def mismatch(node: dict[str, Any], wanted: list[str]) -> str:
    if node["Status"]["State"] != "ready":
        return f"The manager sees the node as {node['Status']['State']}."
    reachability = node.get("ManagerStatus", {}).get("Reachability")
    if node["Spec"]["Role"] == "manager" and reachability != "reachable":
        return "The other managers cannot reach it."
    resources = node["Description"]["Resources"].get("GenericResources", ())
    specs = (each.get("NamedResourceSpec") or each["DiscreteResourceSpec"] for each in resources)
    seen = {f"{spec['Kind']}={spec.get('Value', 0)}" for spec in specs}
    missing = [entry for entry in wanted if entry not in seen]
    return f"The manager does not see {', '.join(missing)}." if missing else ""


def unheard(cluster: dict[str, Any], wanted: list[str]) -> str:
    silent = (n for n in cluster["nodes"] if n["id"] in wanted and n["agent"] not in ("ok", "none"))
    return " ".join(f"{node['hostname']}: {node['problem']}" for node in silent)


def wait(argv: list[str], trouble: Callable[[Any], str], seconds: float) -> Any:
    """Returns what the command prints. It may fail for a while, as during an election."""
    deadline = time.monotonic() + seconds
    while True:
        result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
        answer = json.loads(result.stdout or "null")
        cause = trouble(answer) if answer else result.stderr.strip() or "No answer."
        if not cause:
            return answer
        if time.monotonic() > deadline:
            sys.exit(cause)
        time.sleep(0.5)


def is_set_up(command: str, nodes: list[str], seconds: float) -> bool:
    if not os.path.exists(command):
        return False
    cluster = wait([command, "cluster", "status", "--json"], lambda c: unheard(c, nodes), seconds)
    return all(node["agent"] != "none" for node in cluster["nodes"])


def main() -> None:
    verb, seconds, subject, *wanted = sys.argv[1:]
    if verb == "offers":
        inspect = ["docker", "node", "inspect", subject]
        wait(inspect, lambda nodes: mismatch(nodes[0], wanted), float(seconds))
    else:
        print(json.dumps({"is_set_up": is_set_up(subject, wanted, float(seconds))}))


if __name__ == "__main__":
    main()
