"""What the agent costs on a real test node with 8 stand-in GPUs. Run as root: `make bench`."""

import itertools
import json
import statistics
import time
from datetime import datetime
from pathlib import Path

from agent.allocation.placement import best_set
from tests.allocation.hosts import HOSTS, doubled, scores_of
from tests.rig.agent import Agent, swarm_with_agent
from tests.rig.boot import boot_node
from tests.rig.node import Node

ROUNDS = 20
CPU_WINDOW = 60
STUB = "/usr/local/lib/swarm-gpu-agent/gate"
DEFAULT_SWEEPS = {"interval": "1s", "resync": "15s"}


def report(what: str, milliseconds: list[float]) -> None:
    median, worst = statistics.median(milliseconds), max(milliseconds)
    print(f"{what}: median {median:.1f} ms, worst {worst:.1f} ms, of {len(milliseconds)}")


def family(pid: int) -> list[int]:
    children = [
        int(child)
        for listing in Path(f"/proc/{pid}/task").glob("*/children")
        for child in listing.read_text().split()
    ]
    return [pid, *(member for child in children for member in family(child))]


def cpu_seconds(pids: list[int]) -> float:
    """Its own time and that of its ended children, in ticks of 10 ms."""
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(ticks) for fields in stats for ticks in fields[11:15]) / 100


def pss_mebibytes(pids: list[int]) -> float:
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text().split() for pid in pids)
    return sum(int(words[words.index("Pss:") + 1]) for words in rollups) / 1024


def steady_state(agent: Agent) -> None:
    time.sleep(2)  # start-up is not part of the measurement
    pids = family(agent.process.pid)
    before = cpu_seconds(pids)
    time.sleep(CPU_WINDOW)
    share = (cpu_seconds(pids) - before) / CPU_WINDOW
    print(f"daemon: {share:.2%} of a core over {CPU_WINDOW} s, {pss_mebibytes(pids):.1f} MiB PSS")


def detection(node: Node, agent: Agent) -> list[float]:
    """From the time stamp of Docker's start event to that of the log line."""
    node.set_toolkit("1.18.1")
    promise = f"--env=DOCKER_RESOURCE_NVIDIA-GPU={node.driver.gpus[0].uuid}"
    delays = []
    for _ in range(ROUNDS):
        since = time.time()
        container = node.run_container(promise)
        entry = agent.wait_for("finding_opened", code="over-exposed", container=container)
        window = (f"--since={since}", f"--until={time.time()}")
        event = node.docker("events", *window, "--filter=event=start", "--format={{json .}}")
        logged = datetime.fromisoformat(entry["timestamp"].replace("Z", "+00:00")).timestamp()
        delays.append(logged * 1e3 - json.loads(event)["timeNano"] / 1e6)
        node.docker("rm", "--force", container)
    return delays


def timed(node: Node, command: str, setup: str = ":") -> list[float]:
    """Timed inside the node, so that entering it does not count."""
    once = f"{setup}; a=$EPOCHREALTIME; {command} >/dev/null; echo $a $EPOCHREALTIME"
    lines = node.run("bash", "-ec", f"for i in $(seq {ROUNDS}); do {once}; done").stdout
    return [(float(end) - float(start)) * 1e3 for start, end in map(str.split, lines.splitlines())]


def gate(node: Node, agent: Agent) -> None:
    """Calls the stub as containerd does, beside real bundles, with `true` as the next runtime."""
    node.docker("service", "scale", "--detach", "train=4")
    for _ in range(54):
        node.run_container(image="plain")
    print(f"gate, with {len(node.docker('ps', '--quiet').split())} containers running")
    agent.configure(gate={"enabled": True, "placement": "topology", "next_runtime": "/bin/true"})
    agent.run("sync")
    bundles = "/run/containerd/io.containerd.runtime.v2.task/moby"
    spec = json.loads(node.read(f"{bundles}/{node.tasks('train')[0]}/config.json"))
    pair = ",".join(gpu.uuid for gpu in node.driver.gpus[:2])
    baseline = timed(node, "/bin/true")
    for what, verb, env in (
        ("another verb", "state", []),
        ("create with no GPU", "create", []),
        ("create with 2 GPUs", "create", [f"DOCKER_RESOURCE_NVIDIA-GPU={pair}"]),
    ):
        node.write("/run/spec.json", json.dumps(spec | {"process": {"env": env}}))
        setup = f"mkdir -p {bundles}/new; cp /run/spec.json {bundles}/new/config.json"
        times = timed(node, f"{STUB} --log /run/log {verb} --bundle {bundles}/new new", setup)
        report(f"  {what}", [each - statistics.median(baseline) for each in times])


def placement() -> None:
    times = []
    for name in (name for name, host in HOSTS.items() if host["gpus"] == 8):
        scores = doubled(scores_of(name))
        for free, size in itertools.product(range(12, 17), range(1, 12)):
            start = time.perf_counter()
            best_set(scores, range(free), size)
            times.append((time.perf_counter() - start) * 1e3)
    report("placement on hosts with 16 GPUs, 12 to 16 of them free", times)


def main() -> None:
    with boot_node(gpus=8, toolkit="1.19.0") as node:
        agent = swarm_with_agent(node)
        node.create_service("train", replicas=8)
        for task in node.tasks("train"):
            node.compute(task)
        for _ in range(42):
            node.run_container(image="plain")
        print("8 GPUs, 50 containers, 8 of them computing")
        report("status", timed(node, "swarm-gpu-agent status"))
        agent.start(verify=DEFAULT_SWEEPS)
        steady_state(agent)
        report("start event to over-exposed", detection(node, agent))
        agent.stop()
        gate(node, agent)
    placement()


if __name__ == "__main__":
    main()
