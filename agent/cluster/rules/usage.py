"""Adds up the nodes' `usage` and `history` documents."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agent.cluster.records import AgentAnswer, Answers, Swarm
from agent.model.documents import Document

MAX_ROWS = 1000  # of holds, and of events


def coverage(swarm: Swarm, answers: Answers) -> Document:
    """Tells which nodes' usage databases are counted, and which are missed.

    A node that gives no records is missed if there is any sign that it may have some.
    """
    lessors = {key for _, said in _documents(swarm, answers) for key in said.get("lessors", ())}
    nodes, missing = [], []
    for node in swarm.nodes:
        answer = answers.get(node.id, AgentAnswer())
        nodes.append({"hostname": node.hostname, "agent": answer.state, "problem": answer.problem})
        has_agent = answer.state == "refused" or bool(answer.document)
        # Only its agent could tell that a kind is not of GPUs.
        if answer.state != "ok" and (node.resources or node.id in lessors or has_agent):
            missing.append(node.hostname)
    return {"nodes": nodes, "missing": missing}


def usage_rows(swarm: Swarm, answers: Answers, by: str) -> list[Document]:
    """Sums the nodes' usage rows by name, most hours first.

    A GPU's row names its node, so a card that has moved has two rows.
    """
    groups: dict[tuple[str, str], list[Document]] = {}
    for hostname, usage in _documents(swarm, answers):
        for row in usage["rows"]:
            groups.setdefault((row["name"], hostname if by == "gpu" else ""), []).append(row)
    rows = []
    for (name, hostname), parts in groups.items():
        where = {"node": hostname, "index": parts[0].get("index")} if by == "gpu" else {}
        rows.append({"name": name, **_sums(parts), **where})
    return sorted(rows, key=lambda row: (-row["held_hours"], row["name"]))


def history_rows(swarm: Swarm, answers: Answers, most: int = MAX_ROWS) -> Document:
    """Merges the nodes' holds and events in order of time. Of too many, the last to end stay."""
    holds, events, is_cut = [], [], False
    for hostname, history in _documents(swarm, answers):
        holds += [hold | {"node": hostname} for hold in history["holds"]]
        events += [event | {"node": hostname} for event in history["events"]]
        is_cut |= history["truncated"]
    holds.sort(key=lambda hold: (hold["end"] is None, hold["last_seen"]))
    return {
        "holds": sorted(holds[-most:], key=lambda hold: hold["start"]),
        "events": sorted(events, key=lambda event: event["time"])[-most:],
        "truncated": is_cut or max(len(holds), len(events)) > most,
    }


def _documents(swarm: Swarm, answers: Answers) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for node in swarm.nodes:
        answer = answers.get(node.id, AgentAnswer())
        if answer.state == "ok":
            yield node.hostname, answer.document


def _sums(rows: Sequence[Document]) -> Document:
    busy = [row["busy_hours"] for row in rows if row["busy_hours"] is not None]
    return {
        "held_hours": round(sum(row["held_hours"] for row in rows), 6),
        "busy_hours": round(sum(busy), 6) if busy else None,
        "unknown_hours": round(sum(row["unknown_hours"] for row in rows), 6),
        # Release 0.2.0 did not count it.
        "unreserved_hours": round(sum(row.get("unreserved_hours", 0) for row in rows), 6),
    }
