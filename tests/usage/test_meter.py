"""Holds, and how much of each was work. Seconds are (held, known, busy)."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.allocation.formats import Claim
from agent.model.activity import Account, GpuLoad, GpuSeconds, Holder, ProcessLoad
from agent.model.events import GpuAssigned, GpuReleased
from agent.model.stored import Pause
from agent.usage.rules import meter
from agent.usage.rules.holders import account_of, activity_of_scan
from rig.scenes import A, B, config, container, id_of, judge, pid_of, use
from tests.usage.metering import EPOCH, GIB, Metered, load

STARTED = "2027-01-15T08:00:00Z"  # EPOCH
JOB = container("job.1", [0], started_at=STARTED)
COMPUTING = (JOB, use("job.1", 0))
BUSY, ASLEEP = load(job_1=True), load(job_1=False)
SHARERS = (*(container(f"{n}.1", f"{A}::{i}") for i, n in enumerate("ab")), use("a.1", 0))


@pytest.mark.parametrize(
    ("labels", "account"),
    [
        ({}, ("", "job", "")),
        ({"com.docker.stack.namespace": "ml", "team": "ana"}, ("ml", "job", "ana")),
        ({"com.docker.compose.project": "lab", "owner": "not this"}, ("lab", "job", "")),
        ({"team": "x" * 10_000}, ("", "job", "x" * 200)),
    ],
)
def test_the_account(labels, account):
    usage = config(usage={"owner_label": "team"}).usage
    assert account_of(replace(JOB, labels=labels), usage) == account


def test_a_hold_from_its_start_to_its_end():
    node = Metered().see(*COMPUTING).run(10, load(memory=3 * GIB, job_1=True)).run(5, ASLEEP)
    account = Account("", "job", "")
    assert node.holder("job.1") == Holder(account, GIB, held_since=EPOCH, idle_seconds=5)
    assigned, released = node.skip(1).see().events
    assert (type(assigned), type(released)) == (GpuAssigned, GpuReleased)
    ended = released.hold
    assert (ended.gpu, ended.start, ended.last_seen, ended.ended) == (A, EPOCH, EPOCH + 1016, True)
    assert (ended.seconds, ended.peak_memory_bytes) == ((16, 15, 10), 3 * GIB)
    assert node.meter.activity.totals == {account: GpuSeconds(16, 10)}


@pytest.mark.parametrize(
    "other",
    [
        container("job.1", [0], state="stopping"),
        container("job.1", reach=[0]),
        container("job.1", claim=Claim(kind="monitor", gpus=(A,))),
    ],
)
def test_who_holds_nothing(other):
    assert Metered().see(other).events == []


def test_one_that_computes_without_a_reservation_has_memory_but_no_hold():
    node = Metered().see(container("job.1", reach=[0]), use("job.1", 0)).run(2, BUSY)
    assert (node.holder("job.1"), node.events) == (Holder(Account("", "job", ""), GIB), [])


def test_a_verdict_covers_its_span_and_no_moment_twice():
    node = Metered().see(*COMPUTING).run(9, load(job_1=None)).run(1, load(span=14, job_1=True))
    assert node.seconds("job.1") == (10, 10, 10)
    assert node.run(1, load(span=14, job_1=True)).seconds("job.1") == (11, 11, 11)


def test_with_no_figure_it_is_unknown_and_never_idle():
    node = Metered().see(*COMPUTING).run(100, load(memory=None, job_1=None))
    holder = node.holder("job.1")
    assert (holder.idle_seconds, holder.gpu_memory_bytes) == (None, None)
    assert node.seconds("job.1") == (100, 0, 0)


def test_verdicts_that_stop_coming_leave_idleness_unknown():
    node = Metered().see(*COMPUTING).run(5, ASLEEP).run(60, load(job_1=None))
    assert node.holder("job.1").idle_seconds is None


@pytest.mark.parametrize(("use_known", "idle", "memory"), [((A,), 20, 0), ((), None, None)])
def test_a_gpu_with_no_process_is_idle_wherever_use_is_known(use_known, idle, memory):
    holder = Metered().see(JOB, use_known=use_known).run(20).holder("job.1")
    assert (holder.idle_seconds, holder.gpu_memory_bytes) == (idle, memory)


def test_a_process_too_brief_to_be_listed_is_its_only_holders_work():
    node = Metered().see(JOB).run(20).run(1, {A: GpuLoad(worked=True, span=10)})
    assert (node.holder("job.1").idle_seconds, node.seconds("job.1")) == (0, (21, 21, 10))


def test_it_is_idle_only_if_all_its_processes_are():
    second = replace(use("job.1", 0), pid=7)
    processes = {pid_of("job.1"): ProcessLoad(GIB, False, 1), 7: ProcessLoad(GIB)}
    node = Metered().see(*COMPUTING, second).run(5, {A: GpuLoad(processes=processes)})
    assert (node.holder("job.1").idle_seconds, node.holder("job.1").gpu_memory_bytes) == (
        None,
        2 * GIB,
    )


def test_on_a_shared_gpu_each_holds_it_and_work_goes_to_who_did_it():
    shared = {A: replace(load(a_1=True, b_1=False)[A], worked=True, span=1)}
    node = Metered().see(*SHARERS, use("b.1", 0)).run(10, shared)
    assert (node.seconds("a.1"), node.seconds("b.1")) == ((10, 10, 10), (10, 10, 0))


def test_the_last_work_of_a_sharer_that_left_is_not_given_to_the_other():
    node = Metered().see(*SHARERS).run(20, load(a_1=True))
    node.see(SHARERS[1]).run(1, {A: GpuLoad(worked=True, span=5)})
    assert (node.holder("b.1").idle_seconds, node.seconds("b.1").busy) == (21, 0)


def pause(node, things):
    node.see(things[0], use_known=(), pause=Pause(1)).run(100, answers=False)


def nvml_fails(node, things):
    node.see(things[0], use_known=()).run(100)


def nvml_hangs(node, _things):
    node.run(100, answers=False)


def docker_is_down(node, _things):
    node.see(containers=None).run(100)


def loop_stalls(node, _things):
    node.skip(100)


@pytest.mark.parametrize("failure", [pause, nvml_fails, nvml_hangs, docker_is_down, loop_stalls])
@pytest.mark.parametrize("things", [(JOB,), COMPUTING], ids=["empty", "asleep"])
def test_time_that_was_not_observed_is_held_but_neither_idle_nor_busy(failure, things):
    node = Metered().see(*things).run(10, ASLEEP)
    failure(node, things)
    node.see(*things, load=load(span=14, job_1=False)).run(5, ASLEEP)
    assert (node.seconds("job.1"), node.holder("job.1").idle_seconds) == ((115, 15, 0), 15)
    assert len(node.events) == 1


@pytest.mark.parametrize("failure", [pause, nvml_fails, nvml_hangs])
def test_while_blind_idleness_is_unknown(failure):
    node = Metered().see(JOB).run(10)
    failure(node, [JOB])
    assert node.holder("job.1").idle_seconds is None


def loop_stalls_and_hears_of_the_end_late(node, _things):
    node.skip(100).run(2, answers=False).meter.checkpoint()


@pytest.mark.parametrize(
    "failure", [docker_is_down, loop_stalls, loop_stalls_and_hears_of_the_end_late]
)
def test_a_hold_that_ended_unseen_ends_when_it_was_last_seen(failure):
    node = Metered().see(JOB).run(10)
    failure(node, [JOB])
    ended = node.see().events[-1].hold
    assert (ended.seconds.held, ended.last_seen) == (10, EPOCH + 1010)


def test_a_hold_survives_a_restart_and_the_gap_is_not_idle():
    before = Metered().see(*COMPUTING).run(10, BUSY).run(10, ASLEEP)
    node = before.restart(after=100).see(*COMPUTING).run(5, ASLEEP)
    assert (node.events, node.holder("job.1").idle_seconds) == ([], 15)
    assert list(node.meter.activity.totals.values()) == [GpuSeconds(5, 0)]
    batch = node.meter.checkpoint()
    assert [(h.id, h.seconds) for h in batch.holds] == [(before.events[0].hold.id, (125, 25, 10))]
    assert [stretch.seconds.held for stretch in batch.stretches] == [105]


@pytest.mark.parametrize("uptime", [-1000, 10**6])
def test_after_a_reboot_the_same_container_has_a_new_hold_and_no_hours_are_invented(uptime):
    node = Metered().see(JOB).run(10).restart(after=uptime)
    node.see(replace(JOB, started_at="2027-01-15T09:00:00Z"))
    assert [(type(e), e.hold.seconds.held) for e in node.events] == [
        (GpuReleased, 10),
        (GpuAssigned, 0),
    ]


@pytest.mark.parametrize("step", [-86400, 86400])
def test_a_stepped_clock_invents_no_hours(step):
    node = Metered().see(JOB).run(10).skip(0, clock_step=step).run(10)
    ended = node.see().events[-1]
    assert (ended.hold.seconds, ended.last_stretch.seconds) == ((20, 20, 0), (20, 20, 0))
    assert ended.hold.last_seen >= ended.hold.start


def test_the_totals_are_bounded():
    crowd = [container(f"s{n}.1", f"{A}::{n}") for n in range(meter.MAX_ACCOUNTS + 50)]
    totals = Metered().see(*crowd).run(10).see().meter.activity.totals
    assert (len(totals), totals[meter.OTHERS].held) == (meter.MAX_ACCOUNTS + 1, 500)


def test_a_crowd_is_not_swept_at_each_tick():
    node = Metered().see(*(container(f"s.{n}", f"{A}::{n}") for n in range(500)))
    holders = node.meter.activity.holders
    assert node.run(4, BUSY).meter.activity.holders is holders
    assert node.meter.activity.load is BUSY
    assert node.run(1).holder("s.7").idle_seconds == 5


def test_a_process_that_joins_in_a_crowd_counts_at_once_and_costs_no_sweep():
    crowd = [container(f"s.{n}", f"{B}::{n}") for n in range(500)]
    first, second = use("job.1", 0), replace(use("job.1", 0), pid=7)
    node = Metered().see(*crowd, JOB, first).run(1, ASLEEP)
    holders = node.meter.activity.holders
    processes = {first.pid: ProcessLoad(GIB, False, 1), 7: ProcessLoad(GIB, True, 1)}
    node.see(*crowd, JOB, first, second).run(2, {A: GpuLoad(processes=processes)})
    assert node.meter.activity.holders is holders
    assert node.seconds("job.1") == (3, 3, 2)


def test_work_on_one_gpu_means_that_the_container_is_not_idle():
    node = Metered().see(container("job.1", [0, 1]), use("job.1", 1)).run(9, load(B, job_1=True))
    assert node.holder("job.1").idle_seconds == 0


@pytest.mark.parametrize(("age", "idle"), [(None, None), (30, 10), (600, None)])
def test_one_scan_knows_of_idleness_only_from_fresh_records(age, idle):
    node = Metered().see(*COMPUTING).run(10, ASLEEP)
    usage_db = (node.meter.checkpoint().holds, node.now.uptime + age) if age else ()
    activity = activity_of_scan(judge(*COMPUTING), load(job_1=None), node.usage, *usage_db)
    assert activity.holders == {id_of("job.1"): Holder(Account("", "job", ""), GIB, EPOCH, idle)}


SCENES = [(), (JOB,), COMPUTING, None]
STEPS = st.tuples(
    st.sampled_from(SCENES),
    st.sampled_from([0.1, 1, 2, 50]),
    st.sampled_from([0, 0, -5000, 5000]),
    st.sampled_from([True, False, None]),
    st.sampled_from([0.5, 10, 14]),
    st.booleans(),
)


@given(st.lists(STEPS, max_size=25))
def test_whatever_happens_busy_is_within_known_within_held_within_the_time_that_passed(steps):
    node, holds, stretches = Metered().see(), {}, {}
    for things, seconds, clock_step, worked, span, restarts in steps:
        if restarts:
            node = node.restart(after=0)
        node.skip(seconds, clock_step)
        fields = {"containers": None} if things is None else {}
        node.see(*things or (), load=load(span=span, job_1=worked), **fields)
        batch = node.meter.checkpoint()
        ended = [event for event in node.events if isinstance(event, GpuReleased)]
        holds |= {h.id: h.seconds for h in (*batch.holds, *(event.hold for event in ended))}
        last = (event.last_stretch for event in ended if event.last_stretch)
        stretches |= {s.id: s.seconds for s in (*batch.stretches, *last)}
    assert all(
        each.busy <= each.known + 1 and each.known <= each.held + 1e-6 for each in holds.values()
    )
    held = sum(each.held for each in holds.values())
    assert held <= node.now.uptime - 1000 + 1e-6
    assert sum(each.held for each in stretches.values()) == pytest.approx(held)
