"""Runs `cluster why`, which explains why a service's tasks wait or fail."""

import json
import time

from agent.cluster.agents import ask_agents
from agent.cluster.records import Service, Swarm, SwarmNode
from agent.cluster.rules.service_names import service_named
from agent.cluster.rules.why import at_the_gate, explain
from agent.cluster.scheduling_documents import why_document
from agent.cluster.scheduling_records import Explanation
from agent.cluster.scheduling_screens import print_why
from agent.cluster.swarm import read_swarm
from agent.config.schema import Config
from agent.jobs import label
from agent.jobs.document import explain_job
from agent.util.errors import Exit

_READS = 5
_BETWEEN_READS = 1.2  # longer than the scheduler puts off a pass
_MAY_PASS = ("stranded", "leaked", "failed", "finished")


def show_why(config: Config, name: str, *, as_json: bool) -> Exit:
    """Prints the explanation for one service. It exits 0 only if nothing waits or fails."""
    service, swarm, explanation = _settled(config, name)
    if label.JOB in service.labels:
        explanation, waiting = explain_job(service, swarm, ask_agents(swarm, config)), []
    else:
        answers = ask_agents(swarm, config, _nodes_to_ask(service, swarm, explanation))
        explanation, tasks = explain(service, swarm, answers), swarm.tasks_of(service)
        waiting = [*at_the_gate(tasks, answers), *(task for task in tasks if task.waits)]
    document = why_document(service, swarm, explanation, waiting)
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        print_why(document)
    if explanation.reason is None:
        return Exit.UNKNOWN
    return Exit.OK if explanation.reason in ("running", "finished") else Exit.FAILED


def _nodes_to_ask(service: Service, swarm: Swarm, explanation: Explanation) -> list[SwarmNode]:
    """Returns the nodes whose agents can add to what Swarm says."""
    if explanation.reason in ("all-busy", "withheld"):
        return list(swarm.nodes)
    node_ids = _starting_on(service, swarm)
    if explanation.reason in ("start-failing", "crash-looping"):
        node_ids.update(task.node_id for task in swarm.tasks_of(service) if task.state == "failed")
    return [node for node in swarm.nodes if node.id in node_ids]


def _starting_on(service: Service, swarm: Swarm) -> set[str]:
    return {task.node_id for task in swarm.tasks_of(service) if task.state == "starting"}


def _settled(config: Config, name: str) -> tuple[Service, Swarm, Explanation]:
    """Reads the swarm until its explanation is steady, or the tries run out.

    Room may have come free this instant, or a task have ended that Swarm is about to replace. So
    the reasons that may pass take two readings in a row.
    """
    earlier = None
    for attempt in range(_READS):
        if attempt:
            time.sleep(_BETWEEN_READS)
        swarm = read_swarm(config.docker)
        service = service_named(name, swarm)
        explanation = explain(service, swarm, {})
        reason = explanation.reason
        if label.JOB in service.labels:
            break
        if reason is None and _starting_on(service, swarm):  # another reading would not tell
            break
        if reason is not None and (reason == earlier or reason not in _MAY_PASS):
            break
        earlier = reason
    return service, swarm, explanation
