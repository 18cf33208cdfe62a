"""On a node: waits until the agent has all its evidence.

Arguments: the agent's command, the seconds to wait, and metrics.listen. Drift is no obstacle.
"""

import http.client
import json
import re
import subprocess
import sys
import time

UNIT = "swarm-gpu-agent.service"
COULD_NOT_TELL = 3


def daemon_trouble(metrics: str, has_lost_gpu: bool = False) -> str | None:
    """The daemon's own view counts too, as its unit confines it and not a command."""
    samples = dict(re.findall(r"^swarm_gpu_agent_(\S+) (\S+)$", metrics, re.MULTILINE))
    if "last_good_sweep_timestamp_seconds" not in samples:
        return "Another program answers on the address for metrics."

    def open_findings(code: str) -> float:
        return sum(float(n) for name, n in samples.items() if f'code="{code}"' in name)

    blind = open_findings("evidence-missing")
    if has_lost_gpu and blind == 1 and open_findings("gpu-fault"):
        return None  # it sees that GPU as the command does, and lacks nothing else
    has_swept = float(samples["last_good_sweep_timestamp_seconds"]) or float(
        samples.get("paused", 0)
    )
    if blind or not has_swept:
        return f"The daemon lacks evidence. See `journalctl -u {UNIT}`."
    return None


def metrics_trouble(listen: str, has_lost_gpu: bool) -> str | None:
    host, colon, port = listen.rpartition(":")
    if not colon:  # off
        return None
    connection = http.client.HTTPConnection(host.strip("[]*") or "127.0.0.1", int(port), timeout=5)
    try:
        connection.request("GET", "/metrics")
        return daemon_trouble(
            connection.getresponse().read().decode(errors="replace"), has_lost_gpu
        )
    except (OSError, http.client.HTTPException) as error:
        return f"No metrics are served on {listen}: {error}. See `journalctl -u {UNIT}`."
    finally:
        connection.close()


def keeps_them_from_swarm(command: str) -> bool:
    """`sync` cannot tell what to advertise while the config does not account for a lost GPU."""
    plan = subprocess.run([command, "sync", "--dry-run", "--json"], capture_output=True)
    return plan.returncode != COULD_NOT_TELL


def trouble(command: str, listen: str) -> str | None:
    if subprocess.run(["systemctl", "is-active", "--quiet", UNIT]).returncode:
        return f"{UNIT} is not running. See `journalctl -u {UNIT}`."
    look = subprocess.run([command, "status", "--json"], capture_output=True, text=True)
    if not look.stdout:
        sys.exit(f"`swarm-gpu-agent status` failed:\n{look.stderr.strip()[-2000:]}")
    status = json.loads(look.stdout)
    has_lost_gpu = status["evidence"] == "all-but-lost-gpus"
    if status["evidence"] == "missing" or (has_lost_gpu and not keeps_them_from_swarm(command)):
        missing = (f for f in status["findings"] if f["code"] == "evidence-missing")
        return " ".join(f"{f['message']} {f['fix']}" for f in missing)
    return metrics_trouble(listen, has_lost_gpu)


def main() -> None:
    command, seconds, listen = sys.argv[1:]
    deadline = time.monotonic() + float(seconds)
    while cause := trouble(command, listen):
        if time.monotonic() > deadline:
            sys.exit(cause)
        time.sleep(1)


if __name__ == "__main__":
    main()
