"""Builds and draws `cluster doctor`. Keys may be added to its JSON, never renamed or removed."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from agent.cluster.records import AgentAnswer, Answers, Swarm, SwarmNode
from agent.cluster.rules.bookings import gpu_kinds
from agent.cluster.tables import gate_state
from agent.model.documents import SCHEMA, Document
from agent.model.phrases import counted, listing
from agent.status.tables import UNKNOWN
from agent.util.screen import STYLES, LongTable, labelled, text


def doctor_document(swarm: Swarm, answers: Answers) -> Document:
    """Joins the nodes' diagnoses. Only a manager, or a node with GPUs on offer, must answer."""
    kinds = gpu_kinds(swarm, {})
    nodes = [
        _node(
            node, answers[node.id], node.role == "manager" or not kinds.isdisjoint(node.resources)
        )
        for node in swarm.nodes
    ]
    verdicts = {node["verdict"] for node in nodes}
    verdict = next((each for each in ("faults", "unknown") if each in verdicts), "ok")
    return {"schema": SCHEMA, "verdict": verdict, "nodes": nodes}


def _node(node: SwarmNode, answer: AgentAnswer, needs_agent: bool) -> Document:
    said = answer.document
    return {
        "id": node.id,
        "hostname": node.hostname,
        "agent": answer.state,
        "problem": answer.problem,
        "verdict": said.get("verdict", "unknown" if needs_agent else None),
        **{key: said.get(key) for key in ("version", "gate", "toolkit")},
        **{key: said.get(key, []) for key in ("findings", "notes")},
    }


def doctor_blocks(doctor: Document) -> Iterator[RenderableType]:
    """Yields the screen: a row for each node, then each fault and note once, with its nodes."""
    nodes, verdict = [node for node in doctor["nodes"] if node["verdict"]], doctor["verdict"]
    yield Text.assemble(
        text("Swarm: ", "bold"),
        text(verdict.upper(), STYLES[verdict]),
        f"   {counted(len(nodes), 'node')}",
    )
    if nodes:
        yield LongTable(["NODE", "RELEASE", "GATE", "TOOLKIT", "SET-UP"], list(map(_row, nodes)))
    faults: dict[tuple[str, ...], list[str]] = {}
    notes: dict[str, list[str]] = {}
    for node in nodes:
        for fault in node["findings"]:
            alike = tuple(fault[key] for key in ("code", "severity", "message", "effect", "fix"))
            faults.setdefault(alike, []).append(node["hostname"])
        for note in filter(None, (node["problem"], *node["notes"])):
            notes.setdefault(note, []).append(node["hostname"])
    for (code, severity, message, effect, fix), names in faults.items():
        rows = ("on", listing(names)), ("what", message), ("effect", effect), ("fix", fix)
        details = labelled((text(f"  {label}", "dim"), text(words)) for label, words in rows)
        yield Group(text(code, STYLES[severity]), details)
    if notes:
        lines = (f"{listing(names)}: {note}" for note, names in notes.items())
        yield labelled((text("note", "bold"), text(line)) for line in lines)


def _row(node: Document) -> list[str]:
    is_silent = node["agent"] != "ok"
    codes = ", ".join(fault["code"] for fault in node["findings"])
    return [
        node["hostname"],
        node["version"] or UNKNOWN,
        gate_state(node) if node["toolkit"] or is_silent else "-",
        node["toolkit"] or (UNKNOWN if is_silent else "-"),
        "no answer" if is_silent else codes or "ok",
    ]
