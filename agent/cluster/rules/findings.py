"""Lists what is wrong on a node: what its agent found, and what only a manager can see."""

from collections.abc import Collection, Iterator, Sequence
from typing import Final

from agent.allocation.assignment import gpu_of
from agent.cluster.overview_records import NodeView
from agent.cluster.records import Task
from agent.cluster.rules import finished_jobs, unsafe_counts
from agent.cluster.rules.bookings import Bookings
from agent.cluster.rules.join import is_container_of
from agent.model.assessment import Finding
from agent.model.documents import FindingJson
from agent.model.findings import new_finding
from agent.model.phrases import listing, short_uuid

NO_AGENT: Final = "no-agent"
_OF_THE_SWARM = (finished_jobs.CODE, unsafe_counts.CODE)  # the leader's agent tells of these too


def node_findings(view: NodeView, booked: Bookings, kinds: Collection[str]) -> Iterator[Finding]:
    """Yields the agent's own findings, then `no-agent`, and each GPU that Swarm booked twice."""
    reported = view.answer.findings
    yield from (_from_agent(each) for each in reported if each["code"] not in _OF_THE_SWARM)
    yield from _no_agent(view)
    holders: dict[str, list[Task]] = {}  # one value can stand under two kinds
    for kind in booked.pools:
        if kind in kinds:
            for value, tasks in booked.holders(kind).items():
                holders.setdefault(value, []).extend(tasks)
    for value, tasks in holders.items():
        different = list({task.id: task for task in tasks}.values())
        if len(different) > 1:
            yield from _double_booked(view, value, different)
        elif len(tasks) > 1:
            yield _given_twice(view, value, tasks[0])


def _from_agent(found: FindingJson) -> Finding:
    return Finding(
        found["code"],
        found["severity"],
        subject=found["key"].removeprefix(f"{found['code']}:"),
        message=found["message"],
        fix=found["fix"],
        container=found["container"],
        service=found["service"],
        task=found["task"],
        gpus=tuple(found["gpus"]),
        cause=found["cause"],
    )


def _no_agent(view: NodeView) -> Iterator[Finding]:
    if not view.gpus or view.answer.state in ("ok", "none"):
        return
    if view.node.state == "down":
        fix = "Bring the node back, or remove it with `docker node rm`."
    elif view.answer.state == "refused":
        fix = "Ask on a manager, or give that node the same token in its cluster.token_file."
    else:
        fix = (
            "Run `swarm-gpu-agent install` on that node, with release 0.2.0 or later, and open "
            "its port to this machine."
        )
    yield new_finding(NO_AGENT, view.node.id, view.answer.problem, fix)


def _double_booked(view: NodeView, value: str, tasks: Sequence[Task]) -> Iterator[Finding]:
    uuid = gpu_of(value)
    reported = view.answer.findings
    if any(each["code"] == "double-booked" and uuid in each["gpus"] for each in reported):
        return
    cause = f"Swarm booked {_name(view, uuid)} for {listing(task.name for task in tasks)}"
    is_mended = _are_apart(view, tasks)
    if is_mended:
        message = f"{cause}. The gate kept them apart, but a node update or election may stop one."
    else:
        message = f"{cause}. A node update or election may stop either."
    newest = tasks[-1]
    service = newest.name.rpartition(".")[0]
    yield new_finding(
        "double-booked",
        value,
        message,
        f"When it can be spared, replace {newest.name}: {_replacing(view, newest)}.",
        severity="info" if is_mended else None,
        container=newest.container_id,
        service=service,
        task=newest.name,
        gpus=(uuid,),
    )


def _are_apart(view: NodeView, tasks: Sequence[Task]) -> bool:
    """Tells whether the agent has seen each of the tasks, and no two on one GPU."""
    containers = view.answer.containers
    held: list[str] = []
    for task in tasks:
        own = [c["assigned"] for c in containers if is_container_of(task, c["id"], c["name"])]
        if not own or own[0] is None:
            return False
        held += own[0]
    return len(held) == len(set(held))


def _given_twice(view: NodeView, value: str, task: Task) -> Finding:
    service = task.name.rpartition(".")[0]
    return new_finding(
        "leaked",
        value,
        f"Swarm gave {task.name} {_name(view, gpu_of(value))} twice, so the task has fewer GPUs "
        "than it reserved, and another may be lost to Swarm's count.",
        f"Replace it: {_replacing(view, task)}. If it then waits, "
        f"`swarm-gpu-agent cluster why {service}` tells how to get the GPU back.",
        container=task.container_id,
        service=service,
        task=task.name,
        gpus=(gpu_of(value),),
    )


def _replacing(view: NodeView, task: Task) -> str:
    service = task.name.rpartition(".")[0]
    everyone = f"`docker service update --force {service}`, which restarts all its tasks"
    if not task.container_id:
        return everyone
    return f"`docker kill {task.container_id[:12]}` on {view.node.hostname}, or {everyone}"


def _name(view: NodeView, uuid: str) -> str:
    numbers = [gpu.number for gpu in view.answer.gpus if gpu.uuid == uuid]
    return f"GPU {numbers[0]}" if numbers else short_uuid(uuid)
