"""Which GPUs a container can open: a node in its /dev that its device cgroup allows."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.allocation import nodes
from agent.host import procfs
from agent.host.gpu_nodes import GpuNodes, access_mode
from agent.model.seen import Access, Container, Gap

_PROBE = Path(__file__).with_name("cgroup_probe.py")
_DEADLINE = 2.0
_MAX_PROBES = 4
_NEEDS_HOST = "Run the agent as root on the host, without PrivateDevices= or ProtectControlGroups=."

# None: the container is gone, so there is nothing to ask.
Answer = Access | Gap | None


@dataclass(frozen=True)
class _Visit:
    container: Container
    cgroup: Path
    visible: tuple[nodes.Node, ...]


def check_access(containers: Sequence[Container]) -> dict[str, Answer]:
    answers: dict[str, Answer] = {}
    visits, gpu_nodes = [], GpuNodes()
    for container in containers:
        look = _look(container, gpu_nodes)
        if isinstance(look, _Visit):
            visits.append(look)
        else:
            answers[container.id] = look
    answers |= _probe_all(visits)
    # A container that is being torn down loses its nodes and rules, which is not drift.
    return {c.id: answers[c.id] if procfs.live_thread(c.pid) else None for c in containers}


def _look(container: Container, gpu_nodes: GpuNodes) -> _Visit | Answer:
    thread = procfs.live_thread(container.pid)
    if thread is None:
        return None
    try:
        paths = procfs.cgroups(thread)
        visible = gpu_nodes.in_folder(f"/proc/{thread}/root/dev")
    except FileNotFoundError:
        if not (container.resources or container.claim):
            return Access()
        cause = f"{container.title} has changed its root to one with no /dev."
        return Gap("access", cause, "List it under verify.exempt to silence this.", container.id)
    except OSError as error:
        return _gap(f"Cannot look into {container.title}: {error.strerror}.")
    hierarchy = procfs.device_hierarchy()
    if container.id not in paths.get(hierarchy, ""):
        return _gap("A container's process is not in the cgroup that Docker gave it.")
    if not visible:
        return Access()
    for node in visible:
        if not gpu_nodes.host_can_open(node):
            return _gap(f"The agent itself cannot open {nodes.path(node)}.")
    return _Visit(container, procfs.CGROUP_ROOT / hierarchy / paths[hierarchy].lstrip("/"), visible)


def _probe_all(visits: list[_Visit]) -> dict[str, Answer]:
    unfinished = Gap("access", "The access check did not finish.", "It is tried again shortly.")
    answers: dict[str, Answer] = {visit.container.id: unfinished for visit in visits}
    stalled_at = None
    for _ in range(_MAX_PROBES):
        if not visits:
            break
        lines = _probe(visits)
        answers |= {v.container.id: _parse(line, v) for v, line in zip(visits, lines, strict=False)}
        visits = visits[len(lines) :]
        # One that paused or ended under the child says so at a second try. There is no third.
        if visits and visits[0] is stalled_at:
            visits = visits[1:]
        elif visits:
            stalled_at = visits[0]
    return answers


def _probe(visits: list[_Visit]) -> list[str]:
    stops = (f"{','.join(map(_question, visit.visible))}:{visit.cgroup}" for visit in visits)
    argv = [sys.executable, "-I", "-S", str(_PROBE), str(os.getpid()), *stops]
    try:
        lifeline, held = os.pipe()
        with open(lifeline) as stdin, open(held, "w"):
            result = subprocess.run(argv, stdin=stdin, capture_output=True, timeout=_DEADLINE)
        output = result.stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
    except OSError:
        output = b""
    return output.decode().splitlines()


def _question(node: nodes.Node) -> str:
    return f"{nodes.path(node)}={access_mode(node)}"


def _parse(line: str, visit: _Visit) -> Answer:
    word, *rest = line.split()
    if word == "errno":
        return _gap(f"Cannot enter a container's device cgroup: {os.strerror(int(rest[0]))}.")
    allowed = tuple(node for node in visit.visible if nodes.path(node) in rest)
    return Access(visit.visible, allowed if word == "ok" else None)


def _gap(cause: str) -> Gap:
    return Gap("access", cause, _NEEDS_HOST)
