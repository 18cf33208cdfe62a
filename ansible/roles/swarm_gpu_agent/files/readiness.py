"""On a node: waits until the agent has all its evidence, then prints doctor's codes as JSON.

Arguments: the agent's command, the seconds to wait, and metrics.listen. Drift is no obstacle.
"""

import http.client
import json
import re
import subprocess
import sys
import time
from typing import Any

UNIT = "swarm-gpu-agent.service"


def findings(command: str, verb: str) -> list[dict[str, Any]]:
    result = subprocess.run([command, verb, "--json"], capture_output=True, text=True)
    if not result.stdout:
        sys.exit(f"`swarm-gpu-agent {verb}` failed:\n{result.stderr.strip()[-2000:]}")
    return list(json.loads(result.stdout)["findings"])


def daemon_trouble(metrics: str) -> str | None:
    """The daemon's own view counts too, as its unit confines it and not a command."""
    samples = dict(re.findall(r"^swarm_gpu_agent_(\S+) (\S+)$", metrics, re.MULTILINE))
    if "last_good_sweep_timestamp_seconds" not in samples:
        return "Another program answers on the address for metrics."
    blind = any(float(n) for name, n in samples.items() if 'code="evidence-missing"' in name)
    has_swept = float(samples["last_good_sweep_timestamp_seconds"]) or float(
        samples.get("paused", 0)
    )
    if blind or not has_swept:
        return f"The daemon lacks evidence. See `journalctl -u {UNIT}`."
    return None


def metrics_trouble(listen: str) -> str | None:
    host, colon, port = listen.rpartition(":")
    if not colon:  # off
        return None
    connection = http.client.HTTPConnection(host.strip("[]") or "127.0.0.1", int(port), timeout=5)
    try:
        connection.request("GET", "/metrics")
        return daemon_trouble(connection.getresponse().read().decode(errors="replace"))
    except (OSError, http.client.HTTPException) as error:
        return f"No metrics are served on {listen}: {error}. See `journalctl -u {UNIT}`."
    finally:
        connection.close()


def trouble(command: str, listen: str) -> str | None:
    if subprocess.run(["systemctl", "is-active", "--quiet", UNIT]).returncode:
        return f"{UNIT} is not running. See `journalctl -u {UNIT}`."
    missing = [f for f in findings(command, "status") if f["code"] == "evidence-missing"]
    return " ".join(f"{f['message']} {f['fix']}" for f in missing) or metrics_trouble(listen)


def main() -> None:
    command, seconds, listen = sys.argv[1:]
    deadline = time.monotonic() + float(seconds)
    while cause := trouble(command, listen):
        if time.monotonic() > deadline:
            sys.exit(cause)
        time.sleep(1)
    print(json.dumps(list(dict.fromkeys(f["code"] for f in findings(command, "doctor")))))


if __name__ == "__main__":
    main()
