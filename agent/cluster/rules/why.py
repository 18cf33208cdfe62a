"""Finds the one reason for which a service's tasks wait or fail."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from agent.cluster.records import AgentAnswer, Answers, Service, Swarm, Task
from agent.cluster.rules import crashes, finished_jobs, fit
from agent.cluster.rules.bookings import Bookings, bookings
from agent.cluster.rules.impossible import too_small_for_global, why_impossible
from agent.cluster.rules.shortage import Search, why_no_room
from agent.cluster.scheduling_records import Explanation
from agent.gpus import wiped
from agent.model.phrases import counted
from agent.util.durations import format_duration

SETTLES_IN = 3.0  # the scheduler puts off a pass for a second at most
_USUAL_START = 10.0
_FAILED = ("failed", "rejected")
_ASK_AGAIN = "Ask again in a few seconds."


def explain(
    service: Service, swarm: Swarm, answers: Answers, booked: Mapping[str, Bookings] | None = None
) -> Explanation:
    """Explains why a service's tasks wait or fail, or says that nothing waits.

    To explain many services, pass `bookings(swarm)` as `booked`, so that it is made only once.
    """
    found = _explain(service, swarm, answers, booked)
    if found.reason in ("start-failing", "gpu-awaited", "withheld"):
        return _with_wiped_instances(found, service, swarm, answers)
    return found


def _with_wiped_instances(
    found: Explanation, service: Service, swarm: Swarm, answers: Answers
) -> Explanation:
    """Adds what a node's agent says of MIG instances that are gone, if the service wants them."""
    keys = [wiped.finding_key(kind) for kind in service.needs.resources]
    tried_on = {task.node_id for task in swarm.tasks_of(service)}
    for node in swarm.nodes:
        is_concerned = node.id in tried_on or found.reason == "withheld"
        if not (is_concerned and node.id in answers and fit.is_allowed(service.needs, node)):
            continue
        for finding in answers[node.id].findings:
            if finding["key"] in keys:
                message = f"{found.message} On {node.hostname}: {finding['message']}"
                return replace(found, message=message, fix=finding["fix"])
    return found


def _explain(
    service: Service, swarm: Swarm, answers: Answers, booked: Mapping[str, Bookings] | None
) -> Explanation:
    if service.is_placeholder:
        message = "It is the agent's placeholder: its tasks run nothing, and withhold GPUs."
        return Explanation("running", message)
    booked = bookings(swarm) if booked is None else booked
    search = Search(service.needs, swarm, list(booked.values()), answers, service.id)
    tasks = swarm.tasks_of(service)
    if awaited := at_the_gate(tasks, answers):
        return _gpu_awaited(awaited, swarm, answers)
    waiting = [task for task in tasks if task.waits]
    # One stands for all, except that each task of a global service is bound to its own node.
    for task in {task.node_id: task for task in waiting}.values():
        if obstacle := _obstacle(service, task, replace(search, only_node=task.node_id)):
            return obstacle
    # The wait behind `stranded` and `leaked` compares this machine's clock with the manager's.
    overdue = [task for task in waiting if swarm.taken_at - task.created_at >= SETTLES_IN]
    if overdue:
        return _despite_room(service, overdue[0], replace(search, only_node=overdue[0].node_id))
    failures = _failures(service, tasks)
    if unstarted := [task for task in failures if not crashes.has_run(task)]:
        last = unstarted[-1]
        return _evicted(last, service, swarm) or _start_failing(last, service, swarm)
    if crashing := crashes.why_crashing(service, failures, swarm, answers):
        return crashing
    if waiting:
        return Explanation(None, "A node has room, and Swarm has yet to look.", _ASK_AGAIN)
    return (
        finished_jobs.why_endangered(service, swarm)
        or _may_be_at_the_gate(tasks, swarm, answers)
        or _nothing_waits(service, tasks, search)
    )


def at_the_gate(tasks: Sequence[Task], answers: Answers) -> list[Task]:
    """Picks the tasks that have a node, and that its agent says are waiting there for GPUs."""
    return [
        task
        for task in tasks
        if task.is_wanted and task.node_id in answers and task.id in answers[task.node_id].waiting
    ]


def _gpu_awaited(tasks: Sequence[Task], swarm: Swarm, answers: Answers) -> Explanation:
    first, node = tasks[0], swarm.hostname(tasks[0].node_id)
    reason = answers[first.node_id].waiting[first.id]
    message = f"{first.name} waits at the gate of {node}: {reason}"
    if len(tasks) > 1:
        message += f" So far {counted(len(tasks), 'task')} of it wait at a gate."
    fix = f"It starts by itself once it can: free, mend or uncordon a GPU on {node}."
    return Explanation("gpu-awaited", message, fix)


def _may_be_at_the_gate(
    tasks: Sequence[Task], swarm: Swarm, answers: Answers
) -> Explanation | None:
    """Explains a task that is slow to start on a node whose agent gave no answer.

    Swarm calls a task starting both at the gate, and until its first health check passes.
    """
    for task in tasks:
        is_slow = task.state == "starting" and swarm.taken_at - task.state_since > _USUAL_START
        answer = answers.get(task.node_id, AgentAnswer())
        if is_slow and task.is_wanted and task.assigned and answer.state != "ok":
            node = swarm.hostname(task.node_id)
            age = format_duration(swarm.taken_at - task.state_since)
            message = (
                f"{task.name} has been starting on {node} for {age}. It may wait at the gate, or "
                f"for its health check. Only the agent there can tell. {answer.problem}"
            )
            return Explanation(None, message.rstrip(), f"Run `swarm-gpu-agent status` on {node}.")
    return None


def _obstacle(service: Service, task: Task, search: Search) -> Explanation | None:
    if impossible := why_impossible(service.needs, search.swarm.nodes):
        return impossible
    if not search.candidates():
        return _not_on_its_node(task, search)
    shortage = why_no_room(search)
    if shortage is None:
        return None
    if start_first := _start_first(service, search):
        return start_first
    if _was_changed_since(service, task) and service.update_state != "updating":
        warning = "Its service has changed since, so Swarm may overlook it then: ask again."
        return replace(shortage, fix=f"{shortage.fix} {warning}")
    return shortage


def _not_on_its_node(task: Task, search: Search) -> Explanation:
    node = search.swarm.node(task.node_id)
    if node is not None and not fit.is_large_enough(search.needs, node):
        return too_small_for_global(search.needs, node)
    return Explanation(
        "constraint-unmet",
        f"Its task is bound to {search.swarm.hostname(task.node_id)}, which does not qualify "
        "for it.",
        "Add a constraint that rules that node out.",
    )


def _start_first(service: Service, search: Search) -> Explanation | None:
    if not service.start_first:
        return None
    waiting = {task.seat for task in search.swarm.tasks_of(service) if task.waits}
    for each in search.candidates():
        for old in each.tasks:
            is_being_replaced = (
                old.service_id == service.id and old.seat in waiting and old.is_wanted
            )
            if is_being_replaced and fit.fits(service.needs, each.without({old.id}), service.id):
                return Explanation(
                    "start-first-no-spare",
                    f"The update starts a new {old.name} before it stops the old one, which "
                    f"holds the only room for it, on {each.node.hostname}.",
                    f"Run `docker service update --update-order stop-first --force {service.name}`"
                    ", which restarts its tasks; or free as much as one task needs.",
                )
    return None


def _despite_room(service: Service, task: Task, search: Search) -> Explanation:
    node = next(
        each.node for each in search.candidates() if fit.fits(service.needs, each, service.id)
    )
    waited = format_duration(search.swarm.taken_at - task.created_at)
    facts = f"{task.name} has waited {waited}, though {node.hostname} has room"
    see_tasks = f"See `docker service ps --no-trunc {service.name}`."
    if task.state != "pending":
        fix = f"Check that its networks have free addresses. {see_tasks}"
        return Explanation("other-resources", f"{facts}: Swarm has not allocated it yet.", fix)
    if "missing plugin" in task.error or "CSI volume" in task.error:
        fix = "Install its volume, network or log plugin there, or make its volume available."
        return Explanation("other-resources", f"{facts}. Swarm says: {task.error}.", fix)
    if service.update_state == "updating" and (task.outdated or task.needs != service.needs):
        return Explanation(None, f"{facts}: the update has yet to reach it.", _ASK_AGAIN)
    if _was_changed_since(service, task) and not task.node_id:
        fix = f"Run `docker service update --force {service.name}`"
        if running := sum(each.state == "running" for each in search.swarm.tasks_of(service)):
            fix += f", which also restarts its {counted(running, 'running task')}"
        cause = "Swarm drops a waiting task from its queue when its service is scaled or changed"
        return Explanation("stranded", f"{facts}. {cause}.", f"{fix}.")
    if service.needs.resources and "insufficient resources" in task.error:
        return Explanation(
            "leaked",
            f"{facts}. Swarm counts GPUs there that no task holds, as it can after an election.",
            f"Run `docker node update --availability active {shlex.quote(node.hostname)}`, which "
            "makes it count again. Like any node update, that can evict a task which is on a "
            "double-booked GPU, or on that of a finished job.",
        )
    return Explanation(None, f"{facts}. Swarm says: {task.error or 'nothing'}.", see_tasks)


def _was_changed_since(service: Service, task: Task) -> bool:
    """Estimates whether the service was updated after the task was created.

    The API hides which version a task is of. A rollout also touches `updated_at` as it goes.
    """
    changed_at = service.update_started_at or service.updated_at
    return service.was_updated and changed_at > task.created_at


def _failures(service: Service, tasks: Sequence[Task]) -> list[Task]:
    """Lists, oldest first, each slot's last task to end, if it failed and none runs there now."""
    running = {task.seat for task in tasks if task.state == "running" and task.is_wanted}
    if service.mode == "replicated" and len(running) >= (service.replicas or 0):
        return []
    retried = {task.seat for task in tasks if task.is_wanted and (task.holds or task.waits)}
    failures = [
        task
        for task in _last_to_end(tasks)
        if task.state in _FAILED and task.seat not in running
        if not (task.outdated and task.seat in retried)  # an update may have cured it
    ]
    return sorted(failures, key=lambda task: task.state_since)


def _last_to_end(tasks: Sequence[Task]) -> list[Task]:
    """Lists each slot's last task to end, without the slots that Swarm is removing."""
    ended = (t for t in tasks if not (t.holds or t.waits) and t.desired_state != "remove")
    return list({task.seat: task for task in ended}.values())


def _evicted(task: Task, service: Service, swarm: Swarm) -> Explanation | None:
    """Explains a task that a finished job got evicted, if its node still meets its constraints.

    Swarm gives the same error to a task whose constraints no longer hold.
    """
    node = swarm.node(task.node_id)
    if node is None or not fit.is_allowed(service.needs, node):
        return None
    return finished_jobs.why_evicted(task, swarm)


def _start_failing(task: Task, service: Service, swarm: Swarm) -> Explanation:
    node = swarm.hostname(task.node_id)
    message = f"{task.name} is scheduled, but failed on {node}: {task.error.rstrip('.')}."
    if not any(each.holds or each.waits for each in swarm.tasks_of(service)):
        message += " Swarm has started no other in its place."
    if task.state == "rejected":
        fix = f"Give {node} what it lacks, such as the image or a mount's source."
    else:
        fix = f"Run `swarm-gpu-agent status` and `swarm-gpu-agent doctor --try` on {node}."
    return Explanation("start-failing", message, fix)


def _nothing_waits(service: Service, tasks: Sequence[Task], search: Search) -> Explanation:
    live = [task for task in tasks if task.holds and task.is_wanted]
    running = sum(task.state == "running" for task in live)
    if live:
        starting = f", and {len(live) - running} placed and starting" if running < len(live) else ""
        return Explanation(
            "running", f"Nothing waits: {counted(running, 'task')} running{starting}."
        )
    if service.replicas == 0:
        return Explanation("running", "Nothing waits: it is scaled to 0.")
    if done := sum(task.state == "complete" for task in _last_to_end(tasks)):
        return Explanation("finished", f"Nothing runs: {counted(done, 'task')} ended with code 0.")
    # A global service gets no task at all for a node that is ruled out or away.
    obstacle = why_impossible(service.needs, search.swarm.nodes) or why_no_room(search)
    if obstacle:
        return obstacle
    if tasks:
        message = "Its tasks were shut down, and Swarm has started no others."
        fix = f"See its restart policy, or run `docker service update --force {service.name}`."
        return Explanation(None, message, fix)
    return Explanation(None, "Swarm has made no task for it yet.", _ASK_AGAIN)
