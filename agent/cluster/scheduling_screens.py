"""Prints the output of `cluster why` and `cluster place` from their documents."""

from rich.table import Table

from agent.model.documents import Document
from agent.model.phrases import counted
from agent.util.durations import format_duration, parse_timestamp
from agent.util.say import say
from agent.util.screen import show, text

_MOST_ROWS = 10


def print_why(why: Document) -> None:
    """Prints `cluster why` as plain lines, so that the commands in them can be copied whole."""
    heading = f"{why['service']}: {why['reason'] or 'unknown'}"
    if waiting := why["waiting"]:
        longest = parse_timestamp(why["time"]) - parse_timestamp(waiting[0]["since"])
        waited = format_duration(round(max(0, longest)))
        heading += f" ({counted(len(waiting), 'task')} waiting, for {waited})"
    say(heading)
    _print_explanation(why)


def print_places(document: Document) -> None:
    """Prints the best nodes and the flags that choose the first, or why no node has room."""
    nodes = document["nodes"]
    if why := document["why_none"]:
        verdict = "No node has room" if why["reason"] else "No node is known to have room"
        say(f"{verdict} for {counted(document['count'], 'GPU')}.")
        _print_explanation(why)
        return
    show([_table(nodes[:_MOST_ROWS])])
    print()
    if len(nodes) > _MOST_ROWS:
        say(f"--json lists all {len(nodes)} nodes.")
    for note in document["notes"]:
        say(note)
    best = nodes[0]
    if best["current"]:
        say(f"{document['service']} is on the best node already.")
    else:
        reserve = f"--generic-resource {best['kind']}={document['count']} "
        say(f"Best: {'' if document['service'] else reserve}--constraint {best['constraint']}")


def _print_explanation(explanation: Document) -> None:
    say(explanation["message"])
    if explanation["fix"]:
        say(f"Fix: {explanation['fix']}")


def _table(nodes: list[Document]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in ("NODE", "KIND", "GPUS", "LINKS", "MODEL", "LEFT FREE"):
        table.add_column(header, overflow="fold")
    for node in nodes:
        cells = (
            f"{node['hostname']} (now)" if node["current"] else node["hostname"],
            node["kind"],
            ",".join(node["numbers"] or "?"),
            "?" if node["links"] is None else node["links"] or "-",
            node["model"] or "?",
            str(node["left_free"]),
        )
        table.add_row(*map(text, cells))
    return table
