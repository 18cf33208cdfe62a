"""Opens the usage database, defines its tables and version, and explains its failures.

Wherever it is a parameter, `patience` is how many seconds to wait for a lock.
"""

import contextlib
import os
import sqlite3
import stat
from collections.abc import Iterator
from pathlib import Path

from agent.config.schema import Paths
from agent.host.linux import files, users
from agent.util.errors import AgentError, NoAnswerError

VERSION = 1
_MODE = 0o640  # whoever can read the file can also lock it
_START_AFRESH = "Restore the file, or move it away to start afresh."

# `until` is when a hold, or the state that an entry began, came to an end: infinity while it lasts.
# Stretches are ordered by charge, so that summing them needs no sort.
_TABLES = f"""
CREATE TABLE gpus (uuid TEXT PRIMARY KEY, number TEXT NOT NULL, board TEXT NOT NULL);
CREATE TABLE charges (
    id INTEGER PRIMARY KEY, gpu TEXT NOT NULL, stack TEXT NOT NULL, service TEXT NOT NULL,
    owner TEXT NOT NULL, UNIQUE (gpu, stack, service, owner));
CREATE TABLE holds (
    id INTEGER PRIMARY KEY, charge INTEGER NOT NULL REFERENCES charges, container TEXT NOT NULL,
    started_at TEXT NOT NULL, name TEXT NOT NULL, start REAL NOT NULL, last_seen REAL NOT NULL,
    last_seen_uptime REAL NOT NULL, until REAL NOT NULL, held REAL NOT NULL, known REAL NOT NULL,
    busy REAL NOT NULL, idle REAL, has_processes INTEGER, peak_memory INTEGER);
CREATE INDEX holds_by_time ON holds (until, start, charge);
CREATE TABLE stretches (
    charge INTEGER NOT NULL REFERENCES charges, id INTEGER NOT NULL, start REAL NOT NULL,
    until REAL NOT NULL, held REAL NOT NULL, known REAL NOT NULL, busy REAL NOT NULL,
    PRIMARY KEY (charge, id)) WITHOUT ROWID;
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, until REAL NOT NULL, event TEXT NOT NULL,
    message TEXT NOT NULL, gpus TEXT NOT NULL, code TEXT NOT NULL, severity TEXT NOT NULL,
    container TEXT NOT NULL, service TEXT NOT NULL, task TEXT NOT NULL, begins TEXT NOT NULL,
    ends TEXT NOT NULL);
CREATE INDEX entries_by_time ON entries (until, at);
PRAGMA user_version = {VERSION}
"""
# A file from release 0.2.0 gains this at its next write. The version stays, and the table refers to
# no other, so that release can still use the file.
_ADDED_TABLES = """
CREATE TABLE IF NOT EXISTS unreserved (
    id INTEGER PRIMARY KEY, gpu TEXT NOT NULL, stack TEXT NOT NULL, service TEXT NOT NULL,
    owner TEXT NOT NULL, container TEXT NOT NULL, start REAL NOT NULL, until REAL NOT NULL,
    seconds REAL NOT NULL);
CREATE INDEX IF NOT EXISTS unreserved_without_owner ON unreserved (container) WHERE owner = ''
"""


class UnusableDatabaseError(NoAnswerError):
    """Means that the file is damaged or in another format, so trying again will not help."""


def path_of(paths: Paths) -> Path:
    """Returns the path of `usage.db` in the state folder."""
    return paths.state / "usage.db"


@contextlib.contextmanager
def reading(path: Path, patience: float = 10.0) -> Iterator[sqlite3.Connection]:
    """Opens one consistent view of the database.

    A database that nobody has written yet reads as empty, and is not created.
    """
    with _explained(path, "read"):
        if _exists(path):
            # Not `ro`, which could not roll back a write that a crash cut short.
            with _connected(f"{path.as_uri()}?mode=rw", patience) as database:
                database.execute("BEGIN")
                if not _is_blank(database, path):
                    yield database
                    return
        with _connected(":memory:", patience) as database:
            _run(database, _TABLES)
            yield database


@contextlib.contextmanager
def writing(path: Path, patience: float = 10.0) -> Iterator[sqlite3.Connection]:
    """Opens one transaction, and creates the database if need be.

    The file is opened anew each time, so it may be moved away at any time.
    """
    with _explained(path, "write"):
        _prepare_file(path)
        with _connected(path.as_uri(), patience) as database:
            database.execute("BEGIN IMMEDIATE")
            if _is_blank(database, path):
                _run(database, _TABLES)
            _run(database, _ADDED_TABLES)
            yield database
            database.execute("COMMIT")


def check(path: Path, patience: float = 10.0) -> None:
    """Raises UnusableDatabaseError if the file is damaged.

    It reads every page, since a write would notice only the damage that is in its way.
    """
    with reading(path, patience) as database:
        if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise _damaged(path)


def has_table(database: sqlite3.Connection, name: str) -> bool:
    """Tells whether the database has a table, as one that is only read may lack the added ones."""
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone())


def _prepare_file(path: Path) -> None:
    """Creates the file if need be, and lets the docker group read it, and no other user.

    It opens no file that exists: to close one would drop the locks of this process's other threads.
    """
    files.make_open_folders(path)
    with contextlib.suppress(FileExistsError):
        path.touch(_MODE, exist_ok=False)
    with contextlib.suppress(OSError):  # the records matter more
        if stat.S_IMODE(path.stat().st_mode) != _MODE:
            path.chmod(_MODE)
        users.give_to_docker_group(path)
        folder = path.parent.stat()
        if folder.st_gid == 0 and not folder.st_mode & stat.S_IXOTH:  # as a strict umask makes it
            users.give_to_docker_group(path.parent)
            path.parent.chmod(stat.S_IMODE(folder.st_mode) | stat.S_IXGRP)


def _exists(path: Path) -> bool:
    """Tells whether the file exists.

    If it cannot be read, this raises the plain reason, which SQLite would not give.
    """
    try:
        path.stat()
    except FileNotFoundError:
        return False
    if not os.access(path, os.R_OK):
        raise PermissionError(13, "Permission denied")
    return True


@contextlib.contextmanager
def _connected(uri: str, patience: float) -> Iterator[sqlite3.Connection]:
    database = sqlite3.connect(uri, patience, isolation_level=None, uri=True)
    with contextlib.closing(database):
        database.execute("PRAGMA cache_size = -256")  # in KiB; the kernel caches the file anyway
        yield database


def _is_blank(database: sqlite3.Connection, path: Path) -> bool:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version == VERSION:
        return False
    if version == 0 and database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
        return True
    raise UnusableDatabaseError(
        f"Cannot use {path}: it has format {version}, and this release reads {VERSION}.",
        "Go back to the release that wrote it, or move it away to start afresh.",
    )


def _run(database: sqlite3.Connection, statements: str) -> None:
    for statement in statements.split(";"):  # executescript would end the transaction
        database.execute(statement)


def _damaged(path: Path) -> AgentError:
    return UnusableDatabaseError(f"Cannot use {path}: it is damaged.", _START_AFRESH)


@contextlib.contextmanager
def _explained(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        problem = str(error.strerror if isinstance(error, OSError) else error)
        if problem.startswith("no such"):  # table or column
            raise _damaged(path) from None
        raise NoAnswerError(f"Cannot {verb} {path}: {problem}.", _fix_for(problem)) from None
    except sqlite3.DatabaseError:
        raise _damaged(path) from None


def _fix_for(problem: str) -> str:
    if "locked" in problem:
        return "End the program that keeps it open in a transaction."
    if os.geteuid() != 0 and "denied" in problem:
        return "Run as root or, to read it, in the docker group."
    if os.geteuid() != 0 and "full" not in problem:
        return "Run as root."
    return "Check that its file system is writable and not full."
