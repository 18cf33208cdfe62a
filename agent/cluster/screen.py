"""Draws the screens of `cluster status`, `usage` and `history`, each from its document alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from agent.cluster.tables import gpus_table, nodes_table, releases_table, totals_table
from agent.model.documents import Document
from agent.model.phrases import counted, listing, short_uuid
from agent.model.verdict import verdict_word
from agent.status.live_screen import LiveScreen
from agent.status.tables import UNKNOWN, duration, faint
from agent.usage import tables
from agent.util.durations import parse_timestamp
from agent.util.screen import STYLES, LongTable, labelled, text

_BRIEF_FINDINGS = 4


def cluster_blocks(
    cluster: Document, width: int, queue: Iterable[RenderableType] = ()
) -> Iterator[RenderableType]:
    """Yields the blocks of the full `cluster status` screen, with those of the job queue."""
    yield _headline(cluster)
    if cluster["totals"]:
        yield totals_table(cluster["totals"])
        yield gpus_table(cluster, width)
    if any(node["agent"] == "ok" for node in cluster["nodes"]):
        yield releases_table([n for n in cluster["nodes"] if n["gpus"] or n["agent"] == "ok"])
    if cluster["findings"]:
        yield _findings(cluster["findings"])
    if cluster["pending"]:
        yield _pending(cluster)
        yield faint("`swarm-gpu-agent cluster why SERVICE` gives the figures and the fix.")
    yield from queue
    yield from map(text, cluster["notes"])


class LiveCluster(LiveScreen[Document]):
    """Draws `cluster status --watch`.

    Where the full screen does not fit, each node gets one row, below what must not be cut off.
    """

    def __init__(self, queue: Callable[[Document], Iterable[RenderableType]]) -> None:
        super().__init__()
        self._queue = queue

    def blocks(self, shown: Document, width: int, *, brief: bool) -> Iterator[RenderableType]:
        """Yields the full screen's blocks, or if `brief` those with one row for each node."""
        return _brief_blocks(shown) if brief else cluster_blocks(shown, width, self._queue(shown))


def print_usage(usage: dict[str, Any]) -> None:
    """Prints `cluster usage` as a node prints `usage`, but names each GPU as NODE/INDEX."""
    rows = [
        row | {"index": _gpu_location(row, "name")} if "node" in row else row
        for row in usage["rows"]
    ]
    tables.print_usage(usage | {"rows": rows})


def print_history(history: dict[str, Any], now: float) -> None:
    """Prints `cluster history` as a node prints `history`, but names the node in each row."""
    holds = [hold | {"index": _gpu_location(hold, "gpu")} for hold in history["holds"]]
    events = [
        event | {"code": ": ".join(filter(None, (_event_location(event), event["code"])))}
        for event in history["events"]
    ]
    tables.print_history(history | {"holds": holds, "events": events}, now)


def _gpu_location(row: Document, uuid_key: str) -> str:
    return f"{row['node']}/{row['index'] or short_uuid(row[uuid_key])}"


def _event_location(event: Document) -> str:
    return "/".join(filter(None, (event["node"], ",".join(filter(None, event["indexes"])))))


def _brief_blocks(cluster: Document) -> Iterator[RenderableType]:
    yield _headline(cluster)
    if cluster["totals"]:
        yield totals_table(cluster["totals"])
    if findings := cluster["findings"]:
        lines = [
            Text.assemble(_code(each), "  ", text(_on([each["node"]], each["message"])))
            for each in findings[:_BRIEF_FINDINGS]
        ]
        if more := len(findings) - len(lines):
            lines.append(faint(f"and {more} more"))
        yield Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
    if cluster["pending"]:
        yield _pending(cluster)
    yield from map(text, cluster["notes"])
    if cluster["totals"]:
        yield nodes_table(cluster)


def _headline(cluster: Document) -> Text:
    word, totals = verdict_word(cluster["verdict"], cluster["findings"]), cluster["totals"]
    gpus = counted(sum(total["gpus"] for total in totals), "GPU")
    nodes = [node for node in cluster["nodes"] if node["gpus"]]
    parts = [f"{gpus} on {counted(len(nodes), 'node')}"]
    if any(node["agent"] == "ok" for node in nodes):
        parts.append(f"{sum(total['bookable'] for total in totals)} free")
    if unknown := sum(total["unknown"] for total in totals):
        parts.append(f"{unknown} unknown")
    if withheld := sum(node["withheld"] for node in nodes):
        parts.append(f"{withheld} withheld")
    if findings := cluster["findings"]:
        parts.append(counted(len(findings), "finding"))
    if waiting := sum(len(each["tasks"]) for each in cluster["pending"]):
        parts.append(f"{counted(waiting, 'task')} waiting")
    if queued := sum(job["state"] == "queued" for job in cluster.get("jobs", ())):
        parts.append(f"{counted(queued, 'job')} queued")
    return Text.assemble(
        text("Swarm: ", "bold"), text(word.upper(), STYLES[word]), f"   {', '.join(parts)}"
    )


def _findings(findings: Sequence[Document]) -> RenderableType:
    """Lists findings above the next step that they share, with one row for equal messages."""
    groups: dict[str, dict[tuple[str, str], list[Document]]] = {}
    for finding in findings:
        same = groups.setdefault(finding["fix"], {})
        same.setdefault((finding["code"], finding["message"]), []).append(finding)
    rows = []
    for fix, messages in groups.items():
        for (_, message), alike in messages.items():
            rows.append((_code(alike[0]), text(_on([each["node"] for each in alike], message))))
        rows += [(text("  next step", "bold"), text(fix)), (Text(), Text())]
    return labelled(rows[:-1])


def _on(hostnames: Sequence[str], message: str) -> str:
    return f"{listing(hostnames)}: {message}" if any(hostnames) else message


def _code(finding: Document) -> Text:
    return text(finding["code"], STYLES[finding["severity"]])


def _pending(cluster: Document) -> LongTable:
    now = parse_timestamp(cluster["time"])
    rows = [
        [
            each["service"],
            str(len(each["tasks"])),
            ", ".join(f"{kind}={count}" for kind, count in each["resources"].items()),
            duration(now - parse_timestamp(each["since"])),
            each["reason"] or UNKNOWN,
        ]
        for each in cluster["pending"]
    ]
    return LongTable(["WAITING", "TASKS", "EACH NEEDS", "FOR", "REASON"], rows, ("TASKS", "FOR"))
