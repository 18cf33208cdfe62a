"""What the containers run. Each writes its begin, its GPUs and its end to a file of its node's."""

from rig.queue import OUT

RECORDS = f"{OUT}/records"
PART = "PET_NODE_RANK"  # the queue sets it for a job in several parts, and the soak for a service
UNTIL_STOPPED = 900


def command(order: str, life: float, stopping: float = 0) -> list[str]:
    """It works for `life` seconds. After SIGTERM, it keeps its GPUs for `stopping` more."""
    script = f"""
note() {{ read -r now _ </proc/uptime; echo $now $id "$@" >>{RECORDS}; }}
id=$(grep -Eo -m1 '[0-9a-f]{{64}}/hostname' /proc/self/mountinfo)
trap 'sleep {stopping:.2f}; note stopped; exit 7' TERM
note began {order} ${{{PART}:-0}} /dev/nvidia[0-9]*
sleep {life:.2f} & wait
trap '' TERM
note done"""
    return ["sh", "-c", script]
