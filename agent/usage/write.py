"""Adds to the usage database, and prunes it."""

import json
import math
import sqlite3
from pathlib import Path

from agent.model.activity import Account, GpuHold, ServiceOwner, Stretch, UnreservedUse
from agent.usage.database import check, writing
from agent.usage.records import STARTED, Batch, HistoryEntry
from agent.util.encoding import printable

_COMMANDS_PATIENCE = 0.5  # seconds to wait for a lock; the daemon records the same, and can wait
_LATE = 300.0  # by how much the word that a container runs may trail its end


def record(path: Path, entry: HistoryEntry) -> None:
    """Writes one entry for a command, whether or not a daemon runs.

    Raises AgentError if it cannot.
    """
    check(path, _COMMANDS_PATIENCE)
    write(path, Batch(entries=(entry,)), _COMMANDS_PATIENCE)


def write(path: Path, batch: Batch, patience: float = 10.0) -> None:
    """Writes all of the batch in one transaction, or none of it."""
    with writing(path, patience) as database:
        database.executemany("REPLACE INTO gpus VALUES (?, ?, ?)", batch.gpus)
        for entry in batch.entries:
            if not _is_repeat(database, entry):
                _add_entry(database, entry)
        if batch.has_all_open:
            database.execute("UPDATE holds SET until = last_seen WHERE until = ?", [math.inf])
        for hold in batch.holds:
            _put_hold(database, hold)
        for stretch in batch.stretches:
            _put_stretch(database, stretch)
        for use in batch.unreserved:
            _put_unreserved(database, use)
        for found in batch.owners:
            _fill_in_owner(database, found)


def prune(path: Path, before: float) -> None:
    """Drops the records that had ended by `before`. SQLite uses the room again."""
    with writing(path) as database:
        for table in ("holds", "stretches", "entries", "unreserved"):
            database.execute(f"DELETE FROM {table} WHERE until < ?", [before])
        database.execute(
            "DELETE FROM charges"
            " WHERE NOT EXISTS (SELECT 1 FROM stretches WHERE charge = charges.id)"
            " AND id NOT IN (SELECT charge FROM holds)"
        )


def _is_repeat(database: sqlite3.Connection, entry: HistoryEntry) -> bool:
    """Tells whether a cordon or its end is recorded already: command and daemon both report it."""
    if entry.event == "cordon":
        query = "SELECT 1 FROM entries WHERE until >= :at AND at = :at AND begins = :state"
        return bool(database.execute(query, {"at": entry.at, "state": entry.begins}).fetchone())
    if entry.event == "uncordon":
        query = "SELECT 1 FROM entries WHERE until = ? AND at <= ? AND begins = ?"
        return not database.execute(query, [math.inf, entry.at, entry.ends]).fetchone()
    return False


def _add_entry(database: sqlite3.Connection, entry: HistoryEntry) -> None:
    end = "UPDATE entries SET until = max(at, ?) WHERE until = ?"
    if entry.event == STARTED:  # only a cordon outlasts the daemon that told of it
        database.execute(f"{end} AND event != 'cordon'", [entry.at, math.inf])
    for state in filter(None, (entry.ends, entry.begins)):
        database.execute(f"{end} AND begins = ?", [entry.at, math.inf, printable(state)])
    words = (entry.code, entry.severity, entry.container, entry.service, entry.task)
    texts = (entry.event, entry.message, json.dumps(entry.gpus), *words, entry.begins, entry.ends)
    until = math.inf if entry.begins else entry.at
    # A process's name need not be Unicode, which is all that SQLite takes.
    row = [entry.at, until, *map(printable, texts)]
    database.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def _put_hold(database: sqlite3.Connection, hold: GpuHold) -> None:
    until = hold.last_seen if hold.ended else math.inf
    row = [
        *(hold.id, _charge(database, hold.gpu, hold.account)),
        *(hold.container, hold.started_at, hold.name),
        *(hold.start, hold.last_seen, hold.last_seen_uptime, until),
        *(*hold.seconds, hold.idle_seconds, hold.has_processes, hold.peak_memory_bytes),
    ]
    database.execute("REPLACE INTO holds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def _put_stretch(database: sqlite3.Connection, stretch: Stretch) -> None:
    charge = _charge_filled_in(database, stretch) or _charge(database, stretch.gpu, stretch.account)
    row = [charge, stretch.id, stretch.start, stretch.end, *stretch.seconds]
    database.execute("REPLACE INTO stretches VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def _put_unreserved(database: sqlite3.Connection, use: UnreservedUse) -> None:
    names = map(printable, use.account)  # a user's name need not be Unicode
    row = [use.id, use.gpu, *names, use.container, use.start, use.end, use.seconds]
    database.execute("REPLACE INTO unreserved VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def _fill_in_owner(database: sqlite3.Connection, found: ServiceOwner) -> None:
    """Gives an owner to all of a container's time that was recorded without one."""
    holds = database.execute(
        "SELECT holds.id, gpu, stack, service, owner, start, last_seen"
        " FROM holds CROSS JOIN charges ON charges.id = charge WHERE until >= ? AND container = ?",
        [found.seen_at - _LATE, found.container],
    )
    for key, gpu, stack, service, owner, start, last_seen in holds.fetchall():
        nobodys = _charge(database, gpu, Account(stack, service, ""))
        owned = _charge(database, gpu, Account(stack, service, found.owner))
        if not owner:
            database.execute("UPDATE holds SET charge = ? WHERE id = ?", [owned, key])
        database.execute(
            "UPDATE stretches SET charge = ? WHERE charge = ? AND until > ? AND start < ?",
            [owned, nobodys, start, last_seen],
        )
    database.execute(
        "UPDATE unreserved SET owner = ? WHERE container = ? AND owner = ''",
        [found.owner, found.container],
    )


def _charge_filled_in(database: sqlite3.Connection, stretch: Stretch) -> int | None:
    """Returns the charge under which a stretch without an owner already stands, if it does.

    `_fill_in_owner` may have moved it along with another replica's, and it must not count twice.
    """
    stack, service, owner = stretch.account
    if owner or not service:
        return None
    found = database.execute(
        "SELECT charge FROM stretches WHERE id = ? AND charge IN"
        " (SELECT id FROM charges WHERE (gpu, stack, service) = (?, ?, ?))",
        [stretch.id, stretch.gpu, stack, service],
    ).fetchone()
    return int(found[0]) if found else None


def _charge(database: sqlite3.Connection, gpu: str, account: Account) -> int | None:
    """Returns the id of this account on this GPU, adding a row if it is new."""
    key = [gpu, *account]
    query = "SELECT id FROM charges WHERE (gpu, stack, service, owner) = (?, ?, ?, ?)"
    if found := database.execute(query, key).fetchone():
        return int(found[0])
    return database.execute("INSERT INTO charges VALUES (NULL, ?, ?, ?, ?)", key).lastrowid
