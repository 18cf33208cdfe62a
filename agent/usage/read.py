"""Queries the usage database."""

import itertools
import json
import math
import sqlite3
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from agent.model.activity import Account, GpuHold, Seconds
from agent.usage.database import has_table, reading
from agent.usage.records import Grouping, History, HistoryEntry, KnownGpu, Remainder, Usage

MAX_ROWS = 2500  # of holds, and of entries, in one history
AROUND = 300.0  # an entry this near to a moment belongs to it

_HOLDS = """
SELECT holds.id, gpu, container, started_at, name, stack, service, owner, start, last_seen,
    last_seen_uptime, until, held, known, busy, idle, has_processes, peak_memory
FROM holds CROSS JOIN charges ON charges.id = charge
WHERE until >= :since AND start <= :to AND (:gpus IS NULL OR charge IN (
    SELECT id FROM charges WHERE gpu IN (SELECT value FROM json_each(:gpus))))
ORDER BY until DESC LIMIT :limit
"""
_ENTRIES = """
SELECT id, at, event, message, gpus, code, severity, container, service, task, begins, ends
FROM entries
WHERE until >= :since AND at <= :to AND (:gpus IS NULL OR EXISTS (
    SELECT 1 FROM json_each(gpus) WHERE value IN (SELECT value FROM json_each(:gpus))))
ORDER BY until DESC LIMIT :limit
"""
_OVERLAPS = "start < :until AND until > :since"
_SHARE = "(min(until, :until) - max(start, :since)) / (until - start)"
# The stretches that lie within the period, and the share of those that cross one of its edges.
_HELD = f"""
SELECT {{by}} AS name, held, known, busy, 0.0 AS unreserved FROM (
    SELECT charge, sum(held) AS held, sum(known) AS known, sum(busy) AS busy
    FROM stretches WHERE start >= :since AND until <= :until AND start < :until GROUP BY charge
    UNION ALL
    SELECT charge, held * share, known * share, busy * share FROM (
        SELECT *, {_SHARE} AS share
        FROM stretches WHERE (start < :since OR until > :until) AND {_OVERLAPS})
) JOIN charges ON charges.id = charge
"""
_UNRESERVED = f"SELECT {{by}}, 0.0, 0.0, 0.0, seconds * {_SHARE} FROM unreserved WHERE {_OVERLAPS}"
_USAGE = """
SELECT name, sum(held), sum(known), sum(busy), total(unreserved) FROM ({parts})
WHERE name >= :first GROUP BY name ORDER BY name
"""
_ROW_BYTES = 140  # of JSON, without the name


def known_gpus(path: Path) -> tuple[KnownGpu, ...]:
    """Returns every GPU and MIG instance that was ever recorded, by index."""
    with reading(path) as database:
        return _gpus(database)


def open_holds(path: Path, patience: float = 1.0) -> tuple[GpuHold, ...]:
    """Returns the holds that have not ended, as a daemon last saw them."""
    with reading(path, patience) as database:
        parameters = {"since": math.inf, "to": math.inf, "gpus": None, "limit": -1}
        return tuple(map(_hold, database.execute(_HOLDS, parameters)))


def history(
    path: Path,
    since: float,
    *,
    until: float | None = None,
    only_then: bool = False,
    gpus: Collection[str] | None = None,
    limit: int = MAX_ROWS,
) -> History:
    """Returns the holds and entries from `since` to `until` or, with `only_then`, at `since`.

    `gpus` are UUIDs. Past `limit` holds or entries, those that ended first are left out.
    """
    to, margin = (since, AROUND) if only_then else (math.inf, 0.0)
    if until is not None:
        to = math.nextafter(until, -math.inf)  # that moment belongs to the next period
    parameters = {"gpus": None if gpus is None else json.dumps(list(gpus)), "limit": limit + 1}
    with reading(path) as database:
        holds = database.execute(_HOLDS, parameters | {"since": since, "to": to}).fetchall()
        around = {"since": since - margin, "to": to + margin}
        entries = database.execute(_ENTRIES, parameters | around).fetchall()
        known = _gpus(database)
    return History(
        since,
        at=since if only_then else None,
        holds=tuple(sorted(map(_hold, holds[:limit]), key=lambda hold: (hold.start, hold.id))),
        entries=tuple(map(_entry, sorted(entries[:limit]))),
        gpus=known,
        is_cut=max(len(holds), len(entries)) > limit,
        until=until,
    )


def usage(
    path: Path,
    since: float | None,
    by: Grouping,
    *,
    until: float | None = None,
    first: str = "",
    max_bytes: float = math.inf,
) -> Usage:
    """Sums GPU time for each service, stack, owner or GPU, by default over all that is kept.

    A stretch that spans `since` or `until` counts in proportion, which is accurate to about half a
    minute. The names start at `first`, and those past about `max_bytes` of JSON share one sum.
    """
    column = {"service": "service", "stack": "stack", "owner": "owner", "gpu": "gpu"}[by]
    parameters = {
        "since": -math.inf if since is None else since,
        "until": math.inf if until is None else until,
        "first": first,
    }
    rows, unreserved, remainder = {}, {}, None
    with reading(path) as database:
        parts = f"{_HELD} UNION ALL {_UNRESERVED}" if has_table(database, "unreserved") else _HELD
        found = database.execute(_USAGE.format(parts=parts.format(by=column)), parameters)
        for name, held, known, busy, without in found:
            if max_bytes <= 0:
                remainder = _sum_of(
                    name, itertools.chain([(name, held, known, busy, without)], found)
                )
                break
            max_bytes -= _ROW_BYTES + len(json.dumps(name))
            rows[name] = Seconds(held, known, busy)
            if without:
                unreserved[name] = without
        return Usage(since, by, rows, _gpus(database), until, unreserved, remainder)


def _sum_of(first: str, rows: Iterable[tuple[str, float, float, float, float]]) -> Remainder:
    seconds, unreserved = Seconds(), 0.0
    for _, held, known, busy, without in rows:
        seconds, unreserved = seconds.plus(Seconds(held, known, busy)), unreserved + without
    return Remainder(first, seconds, unreserved)


def _gpus(database: sqlite3.Connection) -> tuple[KnownGpu, ...]:
    rows = database.execute("SELECT uuid, number, board FROM gpus ORDER BY number + 0, number")
    return tuple(KnownGpu(*row) for row in rows)


def _hold(row: tuple[Any, ...]) -> GpuHold:
    key, gpu, container, started_at, name, stack, service, owner = row[:8]
    start, last_seen, uptime, until, held, known, busy, idle, has_processes, peak = row[8:]
    return GpuHold(
        id=key,
        gpu=gpu,
        container=container,
        started_at=started_at,
        name=name,
        account=Account(stack, service, owner),
        start=start,
        last_seen=last_seen,
        last_seen_uptime=uptime,
        seconds=Seconds(held, known, busy),
        ended=until != math.inf,
        idle_seconds=idle,
        has_processes=None if has_processes is None else bool(has_processes),
        peak_memory_bytes=peak,
    )


def _entry(row: tuple[Any, ...]) -> HistoryEntry:
    _, at, event, message, gpus, *words = row
    return HistoryEntry(at, event, message, tuple(json.loads(gpus)), *words)
