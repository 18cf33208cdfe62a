"""The usage database, in real SQLite."""

import contextlib
import itertools
import os
import sqlite3
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.model.activity import Account, Seconds, ServiceOwner, Stretch, UnreservedUse
from agent.model.stored import Cordon
from agent.usage import read, write
from agent.usage.records import STARTED, Batch, HistoryEntry, KnownGpu
from agent.usage.rules import entries, hold_counter
from agent.usage.rules.gpu_names import gpus_named
from agent.util.errors import AgentError
from rig.scenes import BIG, GONE, A, B, container, id_of, use
from tests.usage.metering import EPOCH, Metered, hold, load

HOUR = 3600


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state with ?#%" / "usage.db"


def ids(history):
    return [each.id for each in history.holds]


def events(history):
    return [entry.event for entry in history.entries]


def test_a_cordon_that_the_command_and_the_daemon_both_record_is_there_once(path):
    first, second = (
        entries.cordon(Cordon(A, A, reason="fan", since=1)),
        entries.cordon(Cordon(A, A, reason="fan", since=5)),
    )
    for entry in (first, entries.uncordon(A, 2), second, first, entries.uncordon(A, 3), second):
        write.record(path, entry)
    assert events(read.history(path, 0)) == ["cordon", "uncordon", "cordon"]


def test_reading_creates_nothing(path):
    assert (read.usage(path, None, "gpu").rows, read.open_holds(path)) == ({}, ())
    assert not path.parent.exists()


def test_a_hold_comes_back_whole_and_writing_it_again_counts_nothing_twice(path):
    batch = Metered().see(container("job.1", [0])).run(10).meter.checkpoint()
    write.write(path, batch)
    write.write(path, batch)
    assert read.open_holds(path) == batch.holds
    assert read.usage(path, None, "service").rows == {"job": (10, 10, 0)}


def test_a_hold_that_no_daemon_took_over_ends_when_it_was_last_seen(path):
    write.write(path, Batch(holds=(hold(1, 0, 10, ended=False),)))
    write.write(path, Batch(has_all_open=True))
    assert read.history(path, 0).holds == (hold(1, 0, 10),)


def test_since_cuts_a_long_hold_where_the_work_was(path):
    node = Metered(uptime=0).see(container("job.1", [0]), use("job.1", 0))
    phases, rows = [True] * 60 + [False] * 60 + [True, False] * 5 + [None] * 30, {}
    for worked in phases:  # a minute each
        batch = node.run(60, load(span=2, job_1=worked), every=2).meter.checkpoint()
        rows |= {stretch.id: stretch for stretch in batch.stretches}
    write.write(path, Batch(stretches=tuple(rows.values())))
    assert len(rows) == 13
    for minute in range(0, len(phases), 7):
        rest = phases[minute:]
        truth = [60 * n for n in (len(rest), len(rest) - rest.count(None), rest.count(True))]
        told = read.usage(path, EPOCH + 60 * minute, "service").rows["job"]
        assert told == pytest.approx(truth, abs=hold_counter.TOLERANCE)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    path, who = tmp_path_factory.mktemp("uneven") / "usage.db", Account("", "", "ana")
    spans = [(0, 100), (100, 100), (40, 60), (100, 130)]
    stretches = [Stretch(n, A, who, *span, Seconds(20, 20, 10)) for n, span in enumerate(spans)]
    unreserved = UnreservedUse(1, A, who, "", None, 10, 110, 50)
    write.write(path, Batch(stretches=tuple(stretches), unreserved=(unreserved,)))
    return path


@given(st.sets(st.sampled_from([0, 10, 39.5, 40, 55, 60, 100, 120, 130, 200])))
def test_periods_add_up_to_the_whole_wherever_they_are_cut(uneven, cuts):
    seconds, unreserved = Seconds(), 0
    for since, until in itertools.pairwise([None, *sorted(cuts), None]):
        part = read.usage(uneven, since, "owner", until=until)
        seconds = seconds.plus(part.rows.get("ana", Seconds()))
        unreserved += part.unreserved.get("ana", 0)
    assert (*seconds, unreserved) == pytest.approx((80, 80, 40, 50))


def test_a_period_inside_one_stretch_gets_its_share(uneven):
    part = read.usage(uneven, 20, "owner", until=30)
    assert (*part.rows["ana"], part.unreserved["ana"]) == pytest.approx((2, 2, 1, 5))


def test_a_late_owner_gets_all_of_a_tasks_time_once_and_no_namesakes(path):
    nobody = Account("", "job", "")
    namesake = Stretch(1, A, nobody, EPOCH - 90, EPOCH - 50, Seconds(40))
    stray = UnreservedUse(1, B, nobody, id_of("job.1"), None, EPOCH, EPOCH + 5, 5)
    write.write(path, Batch(stretches=(namesake,), unreserved=(stray,)))
    replicas = (container(f"job.{n}", f"{A}::{n}") for n in (1, 2))
    node = Metered(uptime=0).see(*replicas)
    write.write(path, node.run(10).meter.checkpoint())
    node.meter.take_owners({id_of("job.1"): "ana"})
    write.write(path, Batch(owners=(ServiceOwner(id_of("job.1"), "ana", EPOCH),)))
    assert [each.account.owner for each in read.open_holds(path) if each.name == "job.1"] == ["ana"]
    write.write(path, node.see(*node.assessment.snapshot.containers).run(10).meter.checkpoint())
    usage = read.usage(path, None, "owner")
    assert {name: seconds.held for name, seconds in usage.rows.items()} == {"ana": 40, "": 40}
    assert usage.unreserved == {"ana": 5}


@pytest.mark.parametrize("umask", [0, 0o077])
def test_no_other_user_can_open_the_file_and_so_lock_it(path, umask):
    before = os.umask(umask)
    try:
        write.write(path, Batch())
    finally:
        os.umask(before)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o640, 0o755]
    path.chmod(0o644)  # as a command of release 0.2.0 made it
    write.write(path, Batch())
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_who_held_it_then(path):
    holds = (hold(1, 0, 10), hold(2, 20, 30), hold(3, 5, 25, gpu=B), hold(4, 40, 50, ended=False))
    write.write(path, Batch(holds=holds))
    assert ids(read.history(path, EPOCH + 22)) == [3, 2, 4]
    assert ids(read.history(path, EPOCH + 22, only_then=True)) == [3, 2]
    assert ids(read.history(path, EPOCH + 12, until=EPOCH + 40)) == [3, 2]
    assert ids(read.history(path, EPOCH + 7, only_then=True, gpus=[A])) == [1]
    assert ids(read.history(path, EPOCH + 99, only_then=True)) == [4]


def test_a_moment_has_the_findings_and_cordons_in_force_and_what_happened_near_it(path):
    for entry in (
        entries.cordon(Cordon(B, B, reason="fan", since=0)),
        HistoryEntry(1 * HOUR, "finding_opened", "name \udcff", (A,), begins="x"),
        HistoryEntry(2 * HOUR, "task_replaced", gpus=(A,)),
        HistoryEntry(3 * HOUR, "finding_resolved", ends="x"),
        HistoryEntry(4 * HOUR, "finding_opened", begins="never seen to end"),
        HistoryEntry(5 * HOUR, STARTED),
        entries.uncordon(B, 7 * HOUR),
    ):
        write.record(path, entry)

    def at(hours, **options):
        return events(read.history(path, hours * HOUR, only_then=True, **options))

    assert at(2.01) == ["cordon", "finding_opened", "task_replaced"]
    assert at(2.5, gpus=[A]) == ["finding_opened"]
    assert (at(3.5), at(6), at(8)) == (["cordon"], ["cordon"], [])


def test_history_keeps_the_latest_and_says_when_it_cuts(path):
    write.write(path, Batch(holds=tuple(hold(n, n, n + 1) for n in range(read.MAX_ROWS + 1))))
    history = read.history(path, 0)
    assert (ids(history), history.is_cut) == (list(range(1, read.MAX_ROWS + 1)), True)
    assert not read.history(path, EPOCH + 1.5).is_cut


def test_pruning_drops_only_what_had_ended(path):
    old = Metered(uptime=0).see(container("old.1", [1])).run(10).meter.checkpoint().stretches
    holds = (hold(1, 0, 10), hold(2, 0, 10, ended=False), hold(3, 0, 200))
    told = (
        entries.cordon(Cordon(A, A, reason="", since=EPOCH)),
        HistoryEntry(EPOCH, "task_replaced"),
    )
    stray = UnreservedUse(1, A, Account("", "", ""), "", None, EPOCH, EPOCH + 5, 5)
    write.write(path, Batch(holds=holds, stretches=old, entries=told, unreserved=(stray,)))
    write.prune(path, EPOCH + 100)
    history = read.history(path, 0)
    assert (ids(history), events(history)) == ([2, 3], ["cordon"])
    assert read.usage(path, None, "gpu").rows == {}


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(statement)


def scribble(path):
    data = bytearray(path.read_bytes())
    data[-4096:] = b"\xff" * 4096
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("not a database, though long enough" * 9), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (scribble, "damaged"),
        (lambda path: sql(path, "DROP TABLE entries"), "damaged"),
        (lambda path: sql(path, "PRAGMA user_version = 2"), "format 2, and this release reads 1"),
        (lambda path: sql(path, "PRAGMA user_version = 0"), "format 0"),
    ],
)
def test_a_file_that_is_damaged_or_not_this_releases_is_left_as_it_is(path, spoil, cause):
    write.write(path, Batch(holds=tuple(hold(n, 0, 1) for n in range(200))))
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(AgentError, match=f"{cause}.*move it away"):
        write.record(path, entries.cordon(Cordon(A, A, reason="", since=0)))
    assert path.read_bytes() == before


def test_a_write_that_a_crash_cut_short_leaves_the_database_as_they_were(path):
    write.write(path, Batch(holds=tuple(hold(n, 0, 1) for n in range(5000))))
    crash = (
        "import os, pathlib, sys; from agent.usage.database import writing\n"
        "with writing(pathlib.Path(sys.argv[1])) as db:\n"
        "    db.execute('UPDATE holds SET held = 9'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash, path], check=True)
    assert path.with_name("usage.db-journal").exists()
    assert {each.seconds.held for each in read.history(path, 0).holds} == {1}


KNOWN = (KnownGpu(BIG.uuid, "0:0", A), KnownGpu(B, "1", B), KnownGpu(GONE, "1", GONE))


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *((name, [BIG.uuid]) for name in ("0", "0:0", A, BIG.uuid)),
        *((name, [GONE]) for name in (GONE, "gpu-9999", "99999999")),
        ("1", [B, GONE]),
    ],
)
def test_naming_a_gpu(name, meant):
    assert gpus_named(name, KNOWN) == meant


@pytest.mark.parametrize("name", ["9", "", "GPU-"])
def test_a_name_that_fits_no_gpu(name):
    with pytest.raises(AgentError, match=r"No GPU in the usage database .* 1 \(GPU-bbbbbbbb\)"):
        gpus_named(name, KNOWN)
