"""On a node: the two ends of a dockerd restart.

obstacle COMMAND                   prints, as JSON, the work that a restart would end
restart COMMAND SECONDS tasks|all  has the agent restart dockerd, once those containers have left
"""

import json
import re
import subprocess
import sys
import time
from typing import Any

# They hide no container, and the rollout gets this far only if the config keeps them from Swarm.
ONLY_LOST_GPUS = re.compile(r"(GPU \d+ did not answer: [^.]*\. ?)+")


def obstacle(status: dict[str, Any]) -> str:
    """Empty if every container is a task without GPU work, which Swarm can move."""
    missing = [f["message"] for f in status["findings"] if f["code"] == "evidence-missing"]
    if not all(map(ONLY_LOST_GPUS.fullmatch, missing)):
        return "dockerd must restart, but the agent cannot tell what runs there."
    containers = status["containers"]
    kinds = {
        "GPU work": [c["task"] for c in containers if c["service"] and _may_compute(c)],
        "plain containers": [c["name"] for c in containers if not c["service"]],
    }
    found = [f"{kind} ({', '.join(sorted(names))})" for kind, names in kinds.items() if names]
    if not found:
        return ""
    return (
        f"dockerd must restart, which would end {' and '.join(found)}. Roll out again later, or "
        "set swarm_gpu_agent_allow_interruption."
    )


def _may_compute(container: dict[str, Any]) -> bool:
    """Null is unknown, and counts. An exporter only watches."""
    if container["claim"].get("kind") == "monitor":
        return False
    answers = ("assigned", "used") if container["exempt"] else ("assigned", "used", "reachable")
    return any(container[answer] != [] for answer in answers)


def remaining(which: str) -> str:
    only_tasks = ["--filter=is-task=true"] if which == "tasks" else []
    argv = ["docker", "ps", "--format={{.Names}}", *only_tasks]
    listing = subprocess.run(argv, capture_output=True, text=True)
    if listing.returncode:
        return "Docker does not answer"
    return f"these still run: {', '.join(listing.stdout.split())}" if listing.stdout else ""


def restart(command: str, seconds: float, which: str) -> None:
    deadline = time.monotonic() + seconds
    while cause := remaining(which):
        if time.monotonic() > deadline:
            sys.exit(f"dockerd was not restarted, as {cause}.")
        time.sleep(0.5)
    sys.exit(subprocess.run([command, "sync", "--restart-docker"]).returncode)


if __name__ == "__main__":
    if sys.argv[1] == "obstacle":
        look = subprocess.run([sys.argv[2], "status", "--json"], stdout=subprocess.PIPE)
        print(json.dumps({"obstacle": obstacle(json.loads(look.stdout))}))
    else:
        restart(sys.argv[2], float(sys.argv[3]), sys.argv[4])
