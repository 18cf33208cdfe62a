"""Draws the table of jobs from their document."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from agent.model.documents import Document
from agent.model.phrases import listing
from agent.status.tables import duration, faint
from agent.util.durations import parse_timestamp
from agent.util.screen import STYLES, LongTable, text

_HEADERS = ("JOB", "OWNER", "STATE", "GPUS", "FOR", "LIMIT", "NODES")
_STYLES = {"failed": STYLES["critical"], "timed-out": STYLES["warning"], "running": "green"}
_MOST_REASONS = 8
_IN_CLUSTER_STATUS = 10


def queue_blocks(cluster: Document) -> Iterator[RenderableType]:
    """Yields the part of `cluster status` that is about jobs, if there are any."""
    if cluster["jobs"]:
        yield from job_blocks(cluster["jobs"], cluster["time"], _IN_CLUSTER_STATUS)


def job_blocks(
    jobs: Sequence[Document], now: str, most: int | None = None
) -> Iterator[RenderableType]:
    """Yields the table of the first `most` jobs, and below it why some wait or have failed."""
    shown = jobs[:most]
    rows = [_row(job, parse_timestamp(now)) for job in shown]
    styles = [_STYLES.get(job["state"], "") for job in shown]
    yield LongTable(_HEADERS, rows, figures=("GPUS", "FOR", "LIMIT"), styles=styles)
    if len(shown) < len(jobs):
        yield faint(f"and {len(jobs) - len(shown)} more; see `docker gpu jobs`")
    names: dict[str, list[str]] = {}
    for job in shown:
        # The state tells all of one that was cancelled, timed out or ended with a code.
        if job["reason"] and (
            job["ended"] is None or (job["state"], job["exit_code"]) == ("failed", None)
        ):
            names.setdefault(job["reason"], []).append(job["name"])
    lines = [text(f"{listing(each, 3)}: {reason}") for reason, each in names.items()]
    if lines:
        yield Text("\n").join(lines[:_MOST_REASONS])


def _row(job: Document, now: float) -> list[str]:
    state, start = job["state"], job["started"] or (None if job["ended"] else job["submitted"])
    if job["position"] is not None:
        state += f" #{job['position']}"
    elif job["exit_code"]:
        state += f" ({job['exit_code']})"
    end = parse_timestamp(job["ended"]) if job["ended"] else now
    limit = job["time_limit_seconds"]
    return [
        job["name"],
        job["owner"] or "-",
        state,
        f"{job['node_count']}x{job['gpus']}" if job["node_count"] > 1 else str(job["gpus"]),
        duration(end - parse_timestamp(start)) if start else "-",
        "-" if limit is None else duration(limit),
        listing(job["nodes"], 3) or "-",
    ]
