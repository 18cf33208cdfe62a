"""Says what a restart of dockerd would cost now, for `sync`, `when-idle` and a rollout alike."""

from collections.abc import Iterator

from agent.config.schema import Verify
from agent.gpus import no_gpu
from agent.model.assessment import Workload
from agent.model.phrases import listing
from agent.model.plan import Managers, RestartObstacle, RestartObstacleCode
from agent.model.snapshot import Snapshot
from agent.verify import answers

NOT_IDLE: frozenset[RestartObstacleCode] = frozenset(
    ("unknown", "paused", "gpu-work", "plain-containers", "tasks")
)


def obstacles(
    snapshot: Snapshot, verify: Verify, managers: Managers | None
) -> list[RestartObstacle]:
    """Lists the reasons not to restart dockerd now.

    The list is empty only if a restart is known to cost nothing. `managers` is None unless they
    have been counted.
    """
    found = list(_containers(snapshot, verify))
    if snapshot.pause is not None:
        fix = "Run `swarm-gpu-agent resume` once the maintenance is over."
        found.append(RestartObstacle("paused", "would break into the agent's pause", fix))
    if snapshot.engine is None or snapshot.engine.manager:
        found += _quorum(managers)
    return found


def _containers(snapshot: Snapshot, verify: Verify) -> Iterator[RestartObstacle]:
    if snapshot.containers is None or any(failure.source == "docker" for failure in snapshot.gaps):
        cost = "may end containers that Docker did not list"
        yield RestartObstacle("unknown", cost, "Check that `docker ps` answers.")
    gpu_work = [task.name for task in snapshot.waiting]  # a restart fails them
    plain, movable = [], []
    for workload in answers.workloads(snapshot, verify):
        container = workload.container
        if not container.service:
            plain.append(container.title)
        elif _may_compute(workload, snapshot):
            gpu_work.append(container.title)
        else:
            movable.append(container.title)
    if gpu_work:
        yield _ending("gpu-work", "GPU work", gpu_work, "Wait until that has ended.")
    if plain:
        fix = "Swarm cannot move those, so stop them first."
        yield _ending("plain-containers", "plain containers", plain, fix)
    if movable:
        yield _ending("tasks", "tasks without GPU work", movable, "Drain the node first.")


def _may_compute(workload: Workload, snapshot: Snapshot) -> bool:
    """Tells whether a task may be doing GPU work.

    Evidence that is None is unknown, and counts as work. An exporter only watches.
    """
    if workload.is_monitor or no_gpu.has_none(snapshot):
        return False
    if workload.assigned != () or workload.used != ():
        return True
    return workload.reachable != () and not workload.exempt


def _ending(code: RestartObstacleCode, what: str, titles: list[str], fix: str) -> RestartObstacle:
    names = tuple(sorted(titles))
    return RestartObstacle(code, f"would end {what} ({listing(names)})", fix, names)


def _quorum(managers: Managers | None) -> Iterator[RestartObstacle]:
    if managers is None:
        cost = "may lose quorum, as the managers could not be counted"
        yield RestartObstacle("quorum", cost, "Check that `docker node ls` answers.")
    elif managers.locks_at_restart:
        cost = "would leave this manager locked, and so count against quorum"
        fix = "Run `swarm-gpu-agent sync --restart-docker` there, and then `docker swarm unlock`."
        yield RestartObstacle("quorum", cost, fix)
    elif managers.others_reachable <= managers.total // 2:
        left = f"{managers.others_reachable} of {managers.total} managers would be left"
        fix = "Add managers, or choose a time to run `swarm-gpu-agent sync --restart-docker` there."
        yield RestartObstacle("quorum", f"would lose quorum: {left}", fix)
