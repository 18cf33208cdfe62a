"""Finds which GPUs a container can open: the nodes in its /dev that its device cgroup allows."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.allocation import nodes
from agent.host.linux import gpu_nodes, procfs
from agent.host.linux.cgroup_limits import Limits, NearLimit
from agent.host.linux.gpu_nodes import GpuNodes, access_mode
from agent.model.snapshot import Access, Container, SourceFailure

_PROBE = Path(__file__).parents[1] / "cgroup_probe.py"
_DEADLINE = 2.0
_MAX_PROBES = 4
_NEEDS_HOST = "Run the agent as root on the host, without PrivateDevices= or ProtectControlGroups=."
_FROM_INSIDE = "Under `nsenter -a`, put `systemd-run --pipe --quiet` before the command."


@dataclass(frozen=True)
class Unasked:
    """Holds the nodes seen in a container whose cgroup was not asked, lest that harm its job."""

    visible: tuple[nodes.Node, ...]
    failure: SourceFailure
    is_routine: bool  # as a CPU limit is; like a pause, it is no news while the nodes are right


# None: the container is gone, so there is nothing to ask.
Answer = Access | Unasked | SourceFailure | None


@dataclass(frozen=True)
class _Visit:
    container: Container
    cgroup: Path
    visible: tuple[nodes.Node, ...]


def check_access(containers: Sequence[Container], limits: Limits) -> dict[str, Answer]:
    """Finds which GPU nodes each container can open, by container id.

    A child, cgroup_probe.py, joins each device cgroup and asks the kernel. It counts against that
    cgroup's limits, so it stays out of one that `limits` finds near a limit.
    """
    answers: dict[str, Answer] = {}
    visits, host_nodes = [], GpuNodes()
    for container in containers:
        prepared = _prepare_visit(container, host_nodes)
        if isinstance(prepared, _Visit):
            visits.append(prepared)
        else:
            answers[container.id] = prepared
    near = limits.near((visit.cgroup for visit in visits), _folder("/"))
    answers |= {v.container.id: _stay_out(v, near[v.cgroup]) for v in visits if v.cgroup in near}
    answers |= _probe_all([visit for visit in visits if visit.cgroup not in near])
    # A container that is being torn down loses its nodes and rules, which is not drift.
    return {c.id: answers[c.id] if procfs.live_thread(c.pid) else None for c in containers}


def _prepare_visit(container: Container, host_nodes: GpuNodes) -> _Visit | Answer:
    thread = procfs.live_thread(container.pid)
    if thread is None:
        return None
    is_promised = bool(container.resources or container.claim)
    try:
        cgroup = _cgroup_of(thread)
        if container.id not in str(cgroup):
            return _failure("A container's process is not in the cgroup that Docker gave it.")
        visible = gpu_nodes.visible(host_nodes, [thread])
        if is_promised and not visible:  # its first process may have mounts of its own
            whole = next(f for f in (cgroup, *cgroup.parents) if container.id in f.name)
            visible = gpu_nodes.visible(host_nodes, [thread, *gpu_nodes.members(whole)])
    except procfs.GONE:
        return None
    except OSError as error:
        return _failure(f"Cannot look into {container.title}: {error.strerror}.")
    if visible is None and is_promised:
        cause = f"{container.title} has changed its root to one with no /dev."
        return SourceFailure(
            "access", cause, "List it under verify.exempt to silence this.", container.id
        )
    if not visible:
        return Access()
    for node in visible:
        if not host_nodes.host_can_open(node):
            return _failure(f"The agent itself cannot open {nodes.path(node)}.")
    return _Visit(container, cgroup, visible)


def _cgroup_of(pid: int) -> Path:
    return _folder(procfs.cgroups(pid).get(procfs.device_hierarchy(), ""))


def _folder(path: str) -> Path:
    return procfs.CGROUP_ROOT / procfs.device_hierarchy() / path.lstrip("/")


def _stay_out(visit: _Visit, near: NearLimit) -> Unasked:
    container = visit.container
    limit = f"its {near.resource} limit"
    if container.id not in str(near.cgroup):
        limit = f"the {near.resource} limit of {near.cgroup}"
    cause = f"The reach of {container.title} is not checked, as it has come near {limit}."
    fix = "The check would count against that limit. Raise it, or list the job under verify.exempt."
    failure = SourceFailure("access", cause, fix, container.id)
    return Unasked(visit.visible, failure, is_routine=near.resource == "CPU")


def _probe_all(visits: list[_Visit]) -> dict[str, Answer]:
    unfinished = SourceFailure(
        "access", "The access check did not finish.", "It is tried again shortly."
    )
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
    try:
        home = _cgroup_of(1 if _is_outside_namespace() else os.getpid())
        argv = [sys.executable, "-I", "-S", str(_PROBE), str(os.getpid()), str(home), *stops]
        lifeline, held = os.pipe()
        with open(lifeline) as stdin, open(held, "w"):
            result = subprocess.run(argv, stdin=stdin, capture_output=True, timeout=_DEADLINE)
        output = result.stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
    except OSError:
        output = b""
    return output.decode().splitlines()


def _is_outside_namespace() -> bool:
    """Tells whether this process's own cgroup is out of its sight, as under `nsenter -a`."""
    return procfs.cgroups(os.getpid()).get(procfs.device_hierarchy(), "").startswith("/..")


def _question(node: nodes.Node) -> str:
    return f"{nodes.path(node)}={access_mode(node)}"


def _parse(line: str, visit: _Visit) -> Answer:
    word, *rest = line.split()
    if word == "errno":
        cause = f"Cannot enter a container's device cgroup: {os.strerror(int(rest[0]))}."
        # With the mount option nsdelegate, the kernel lets nothing in from outside.
        fix = _FROM_INSIDE if _is_outside_namespace() else _NEEDS_HOST
        return SourceFailure("access", cause, fix)
    allowed = tuple(node for node in visit.visible if nodes.path(node) in rest)
    return Access(visit.visible, allowed if word == "ok" else None)


def _failure(cause: str) -> SourceFailure:
    return SourceFailure("access", cause, _NEEDS_HOST)
