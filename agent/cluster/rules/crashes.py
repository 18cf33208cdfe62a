"""Explains tasks whose program ran and then failed, unlike those that could not start."""

import signal
from collections.abc import Sequence

from agent.cluster.records import Answers, Service, Swarm, Task
from agent.cluster.scheduling_records import Explanation
from agent.model.snapshot import CRASH_WINDOW
from agent.util.durations import format_duration
from agent.verify.crashes import CRASHES_OF_A_LOOP

_SHORTEST_RECOVERY = 60.0
# Swarm's words. An exit code alone tells nothing, as a failed start has one too.
_EXITED, _UNHEALTHY = "non-zero exit", "unhealthy container"
_TERMINATED, _KILLED = 128 + signal.SIGTERM, 128 + signal.SIGKILL


def has_run(task: Task) -> bool:
    """Tells whether a task failed after its program had started."""
    return task.state == "failed" and (_EXITED in task.error or _UNHEALTHY in task.error)


def why_crashing(
    service: Service, failures: Sequence[Task], swarm: Swarm, answers: Answers
) -> Explanation | None:
    """Explains a service whose tasks crash and are replaced, or have failed for good.

    `failures` are the failed tasks in whose place none runs now, oldest first.
    """
    tasks = swarm.tasks_of(service)
    live = {task.seat: task for task in tasks if task.is_wanted and (task.holds or task.waits)}
    recent = [
        task
        for task in tasks
        if _is_a_crash(task)
        and not task.outdated
        and swarm.taken_at - task.state_since < CRASH_WINDOW
        if task.seat in live and not _has_outlived(live[task.seat], task, swarm.taken_at)
    ]
    # Between two crashes a task does run, and the answer should not depend on the moment.
    if len(recent) >= CRASHES_OF_A_LOOP:
        return _crash_looping(recent, service, swarm, answers)
    ended = [task for task in failures if has_run(task)]
    # One SIGKILL is as likely to be `docker kill`, or a restart of dockerd.
    if crashed := [t for t in ended if t.seat in live and _is_a_crash(t) and not _was_killed(t)]:
        return _crash_looping(crashed, service, swarm, answers)
    if given_up := [task for task in ended if task.seat not in live]:
        return _failed(given_up, service, swarm)
    return None


def _is_a_crash(task: Task) -> bool:
    """Tells whether a task ran and failed, and not because `docker stop` told it to end."""
    return has_run(task) and (_UNHEALTHY in task.error or task.exit_code != _TERMINATED)


def _was_killed(task: Task) -> bool:
    return task.exit_code == _KILLED and _UNHEALTHY not in task.error


def _has_outlived(successor: Task, crashed: Task, now: float) -> bool:
    """Tells whether a task has run for so much longer than a crashed one that it seems cured."""
    enough = max(_SHORTEST_RECOVERY, 2 * (crashed.state_since - crashed.created_at))
    return successor.state == "running" and now - successor.state_since > enough


def _crash_looping(
    crashed: Sequence[Task], service: Service, swarm: Swarm, answers: Answers
) -> Explanation:
    crashed = sorted(crashed, key=lambda task: task.state_since)
    fix = _see_output(service)
    # Only a node's agent can tell an out-of-memory kill, or that one GPU is to blame.
    for task in reversed(crashed):
        for found in answers[task.node_id].findings if task.node_id in answers else ():
            if (found["code"], found["service"]) == ("crash-looping", service.name):
                message = f"On {swarm.hostname(task.node_id)}: {found['message']}"
                if "docker service logs" in found["fix"]:
                    return Explanation("crash-looping", message, found["fix"])
                return Explanation("crash-looping", message, f"{found['fix']} {fix}".lstrip())
    message = f"{_how_it_ended(crashed[-1], swarm)} Swarm keeps starting it again."
    if len(crashed) > 1:  # Swarm keeps only the last few tasks of each slot
        span = format_duration(max(1, round(swarm.taken_at - crashed[0].state_since)))
        message += f" At least {len(crashed)} tasks have crashed in the last {span}."
    return Explanation("crash-looping", message, fix)


def _failed(tasks: Sequence[Task], service: Service, swarm: Swarm) -> Explanation:
    message = f"{_how_it_ended(tasks[-1], swarm)} Swarm has started no other in its place."
    if len(tasks) > 1:
        message += f" In all, {len(tasks)} tasks have failed for good."
    again = f"`docker service update --force {service.name}` runs all its tasks anew."
    return Explanation("failed", message, f"{_see_output(service)} {again}")


def _how_it_ended(task: Task, swarm: Swarm) -> str:
    if _UNHEALTHY in task.error:
        end = "failed its health check"
    elif task.exit_code == _KILLED:
        end = f"was killed (exit code {_KILLED}): it ran out of memory, or was made to stop"
    elif task.exit_code == _TERMINATED:
        end = f"was told to stop (exit code {_TERMINATED})"
    elif task.exit_code:
        end = f"ended with exit code {task.exit_code}"
    else:
        end = f"failed: {task.error.rstrip('.')}"
    return f"{task.name} ran on {swarm.hostname(task.node_id)}, and {end}."


def _see_output(service: Service) -> str:
    return f"See its output with `docker service logs {service.name}`."
