"""Sums up the whole swarm: its GPUs, what is wrong, and what waits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from agent.cluster.overview_records import NodeFinding, NodeView, Overview, Total, Waiting
from agent.cluster.records import AgentAnswer, Answers, Swarm
from agent.cluster.rules import finished_jobs, unsafe_counts
from agent.cluster.rules.bookings import Bookings, bookings, gpu_kinds
from agent.cluster.rules.findings import NO_AGENT, node_findings
from agent.cluster.rules.join import join
from agent.cluster.rules.why import at_the_gate, explain
from agent.cluster.scheduling_records import Explanation
from agent.model.assessment import SEVERITY_RANK, GpuState, Verdict
from agent.model.findings import new_finding

MAX_TRIALS = 10_000  # of a waiting service against a node; a long queue must not slow the screen


def overview(swarm: Swarm, answers: Answers) -> Overview:
    """Builds all that `cluster status` shows."""
    kinds, booked = gpu_kinds(swarm, answers), bookings(swarm)
    nodes, findings = [], []
    for node_id, node_bookings in booked.items():
        view = join(swarm, node_bookings, answers.get(node_id, AgentAnswer()), kinds)
        nodes.append(view)
        found = node_findings(view, node_bookings, kinds)
        findings += [NodeFinding(view.node.hostname, finding) for finding in found]
    waiting = tuple(_waiting(swarm, answers, booked))
    findings += _swarms_faults(waiting)
    evictions = (*finished_jobs.findings(swarm), *unsafe_counts.findings(swarm.nodes, kinds))
    findings += [NodeFinding("", finding) for finding in evictions]
    findings.sort(key=lambda each: (-SEVERITY_RANK[each.finding.severity], each.finding.code))
    unasked = dict.fromkeys(view.answer.problem for view in nodes if view.answer.state == "none")
    return Overview(
        _verdict(nodes, findings),
        tuple(_totals(nodes)),
        tuple(nodes),
        tuple(findings),
        waiting,
        tuple(f"No agent was asked, so this is only Swarm's half. {why}" for why in unasked),
        swarm.taken_at,
    )


def _verdict(nodes: Sequence[NodeView], findings: Sequence[NodeFinding]) -> Verdict:
    """Judges the swarm by its findings and its silent agents. Waiting tasks alone are no fault."""
    codes = {each.finding.code for each in findings if each.finding.severity != "info"}
    if codes - {"evidence-missing", NO_AGENT}:
        return "drift"
    is_blind = any(view.gpus and view.answer.state != "ok" for view in nodes)
    return "unknown" if codes or is_blind else "ok"


def _totals(nodes: Sequence[NodeView]) -> Iterator[Total]:
    states: dict[str, Counter[GpuState]] = {}
    bookable: dict[str, Counter[str]] = {}  # by model, then by node
    for view in nodes:
        for gpu in view.gpus:
            states.setdefault(gpu.seen.name, Counter())[gpu.state] += 1
            bookable.setdefault(gpu.seen.name, Counter())[view.node.id] += view.can_book(gpu)
    for model in sorted(states, key=lambda model: (not model, model)):
        yield Total(model, states[model], bookable[model].total(), max(bookable[model].values()))


def _waiting(swarm: Swarm, answers: Answers, booked: Mapping[str, Bookings]) -> Iterator[Waiting]:
    """Yields the services whose tasks wait, longest first.

    Any kind counts, since a task may have misspelt that of the GPUs.
    """
    queue = []
    for service in swarm.services:
        own = swarm.tasks_of(service)
        unplaced = (t for t in own if t.waits and (t.needs.resources or t.needs.named))
        tasks = (*at_the_gate(own, answers), *unplaced)
        if tasks and not service.is_placeholder:
            queue.append((service, tasks))
    queue.sort(key=lambda entry: entry[1][0].created_at)
    for place, (service, tasks) in enumerate(queue):
        if place * len(swarm.nodes) < MAX_TRIALS:
            yield Waiting(service, tasks, explain(service, swarm, answers, booked))
        else:
            fix = f"Run `swarm-gpu-agent cluster why {service.name}`."
            yield Waiting(service, tasks, Explanation(None, "Too many wait to explain each.", fix))


def _swarms_faults(waiting: Iterable[Waiting]) -> Iterator[NodeFinding]:
    for each in waiting:
        why, name = each.explanation, each.service.name
        if why.reason in ("stranded", "leaked"):
            finding = new_finding(why.reason, name, why.message, why.fix, service=name)
            yield NodeFinding("", finding)
