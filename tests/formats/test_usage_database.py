"""A database that a release wrote must open whole, and take more. Never edit the sample."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from agent.model.activity import Account, Seconds, UnreservedUse
from agent.usage import read, write
from agent.usage.records import Batch
from agent.usage.rules import entries
from rig.scenes import A, B
from tests.usage.metering import EPOCH, hold


def test_the_first_format(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("v1") / "usage.db", tmp_path))
    write.record(path, entries.uncordon(B, EPOCH + 30))
    history = read.history(path, 0)
    progress = {"idle_seconds": 1800, "has_processes": True, "peak_memory_bytes": 2**31}
    progress |= {"seconds": Seconds(7200, 5400, 3600), "started_at": "2027-01-15T08:00:00Z"}
    assert history.holds == (
        hold(1, 0, 7200, ended=False, **progress),
        hold(2, 0, 1800, B, "notebook", ("", "", "bo"), seconds=Seconds(1800)),
    )
    assert [(entry.event, entry.message, entry.gpus) for entry in history.entries] == [
        ("agent_started", "", ()),
        ("cordon", "fan", (B,)),
        ("finding_opened", "train.1 is idle.", (A,)),
        ("uncordon", "", (B,)),
    ]
    assert history.gpus == ((A, "0", A), (B, "1", B))
    assert read.usage(path, None, "owner").rows == {"ana": (7200, 5400, 3600), "bo": (1800, 0, 0)}


def layout(path):
    with closing(sqlite3.connect(path)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return {version, *database.execute("SELECT sql FROM sqlite_master")}


def test_the_first_format_takes_unreserved_use_and_stays_fit_for_its_own_release(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("v1") / "usage.db", tmp_path))
    before, first_layout = read.usage(path, None, "owner"), layout(path)
    stray = UnreservedUse(1, A, Account("", "", "bo"), "", None, EPOCH, EPOCH + 60, 60)
    write.write(path, Batch(unreserved=(stray,)))
    after = read.usage(path, None, "owner")
    assert (before.unreserved, after.unreserved, after.rows) == ({}, {"bo": 60}, before.rows)
    assert first_layout < layout(path)
