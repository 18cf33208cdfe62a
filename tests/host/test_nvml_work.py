"""Readings over time: the worker's code and the real pynvml in this process, on a hurried clock."""

import ctypes
import time
from collections import Counter

import pynvml
import pytest

from agent.host.nvml_worker.processes import ProcessLists
from agent.host.nvml_worker.reader import Reader
from agent.host.nvml_worker.samples import Moment
from rig.driver import make_gpus, split

TRAINER, NOTEBOOK, SERVER = 11, 12, 13


class Watch:
    """Takes readings as the daemon would, without the waits between them."""

    def __init__(self, driver):
        self.driver = driver
        self.calls = Counter()
        self._reader = Reader(wsl=False)
        self._uptime = self._step = 0
        self._booted_at = self._ticked_at = time.time()

    def add(self, *pids, kind="compute", index=0, **options):
        for pid in pids:
            self.driver.add_process(index, pid, kind, linger=True, **options)

    def step_clock(self, seconds):
        self.driver.step_clock(seconds)
        self._step = seconds

    def tick(self, seconds=1):
        self._uptime += seconds
        # Real time is taken out, so that a slow machine changes nothing.
        now = time.time()
        self.driver.skip(seconds - (now - self._ticked_at))
        self._ticked_at = now
        return self._reader.read(Moment(self._uptime, self._booted_at + self._uptime + self._step))

    def verdicts(self, ticks, seconds=1):
        """Those of the first GPU, under "gpu", and those of its processes, under their PIDs."""
        found = {}
        for _ in range(ticks):
            load = self.tick(seconds)["load"][self.driver.gpus[0].uuid]
            for subject, each in {"gpu": load, **load["processes"]}.items():
                found.setdefault(subject, [])
                if each.get("worked") is not None:
                    found[subject].append((each["worked"], each["span"]))
        return found

    def pids(self):
        return self.tick()["pids"][self.driver.gpus[0].uuid]


@pytest.fixture
def watch(install_driver, monkeypatch):
    watch = Watch(install_driver(make_gpus(1)))
    library = ctypes.CDLL(str(watch.driver.library))

    def function(name):
        watch.calls[name.removeprefix("nvmlDeviceGet")] += 1
        return getattr(library, name)

    class CountingLibrary:
        def __getattr__(self, name):
            return function(name)

    monkeypatch.setattr(pynvml, "nvmlLib", CountingLibrary())
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", function)
    pynvml.nvmlInit()
    yield watch
    pynvml.nvmlShutdown()


def test_spans_add_up_through_sleep_and_work(watch):
    watch.add(TRAINER)
    assert watch.verdicts(14)[TRAINER] == [(False, 14), (False, 10)]
    watch.driver.set_work(TRAINER, 90)
    assert watch.verdicts(3)[TRAINER] == [(True, 4), (True, 1), (True, 1)]
    watch.driver.set_work(TRAINER, 0)
    found = watch.verdicts(14)
    assert [span for _, span in found[TRAINER]] == [4, 10]
    assert (found[TRAINER][-1], found["gpu"]) == ((False, 10), found[TRAINER])


@pytest.mark.parametrize("kind", ["compute", "encode", "decode"])
@pytest.mark.parametrize("step", [0, 3, -3, 3600, -3600])
def test_a_burst_between_two_readings_is_work_under_any_clock(watch, kind, step):
    watch.add(TRAINER)
    watch.verdicts(2)
    watch.driver.burst(TRAINER, kind)
    watch.step_clock(step)
    assert watch.verdicts(9)[TRAINER] == [(True, 10)]
    assert watch.verdicts(20)[TRAINER][-1] == (False, 10)


def test_a_burst_counts_once_though_its_sample_is_kept(watch):
    watch.add(TRAINER)
    watch.verdicts(10)
    watch.driver.burst(TRAINER)
    assert watch.verdicts(11)[TRAINER] == [(True, 10), (False, 10)]


@pytest.mark.parametrize(("code", "asleep"), [(3, [(False, 14)]), (999, [])])
def test_a_gpu_may_lack_video_samples_but_not_fail_to_give_them(watch, code, asleep):
    watch.add(TRAINER)
    watch.driver.fail("video_samples", code)
    assert watch.verdicts(1)[TRAINER] == asleep
    watch.driver.set_work(TRAINER, 30, "encode")
    assert [worked for worked, _ in watch.verdicts(10)[TRAINER]] == [True]


def test_samples_that_do_not_reach_the_present_show_no_idleness(watch):
    watch.driver.step_clock(-60)
    watch.driver.skip(15)
    assert watch.verdicts(11) == {"gpu": []}


@pytest.mark.parametrize(("interval", "span"), [(5, 10), (8, 8), (60, 14)])
def test_slow_readings_cover_what_the_samples_reach(watch, interval, span):
    watch.tick()
    assert set(watch.verdicts(4, interval)["gpu"]) == {(False, span)}


def test_a_newcomer_is_judged_from_when_it_came(watch):
    watch.verdicts(7)
    watch.add(NOTEBOOK)
    assert watch.verdicts(4) == {"gpu": [(False, 10)], NOTEBOOK: [(False, 4)]}


@pytest.fixture
def shared(watch):
    watch.add(TRAINER, NOTEBOOK)
    watch.driver.set_work(TRAINER, 90)
    return watch


def test_a_sharer_is_idle_only_from_the_second_answer_that_leaves_it_out(shared):
    assert shared.verdicts(1) == {"gpu": [(True, 14)], TRAINER: [(True, 14)], NOTEBOOK: []}
    found = shared.verdicts(10)
    assert found == {"gpu": [(True, 1)] * 10, TRAINER: [(True, 10)], NOTEBOOK: [(False, 10)]}


@pytest.mark.parametrize("step", [0, 3600, -3600])
def test_a_burst_beside_steady_work_goes_to_its_process_once(shared, step):
    shared.verdicts(10)
    shared.driver.burst(NOTEBOOK)
    shared.step_clock(step)
    found = shared.verdicts(21)
    assert (found[TRAINER], found[NOTEBOOK]) == ([(True, 10)] * 3, [(True, 10), (False, 10)])


def test_the_stand_in_misses_such_a_burst_when_asked_for_the_last_second(shared):
    shared.driver.burst(NOTEBOOK)
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)

    def named(since):
        return [each.pid for each in pynvml.nvmlDeviceGetProcessUtilization(handle, since)]

    assert (named(int((time.time() - 1) * 1e6)), named(0)) == ([TRAINER], [TRAINER, NOTEBOOK])


def test_shared_work_that_has_ended_still_goes_to_its_process(shared):
    shared.verdicts(3)
    shared.driver.set_work(TRAINER, 0)
    found = shared.verdicts(18)
    assert (found[TRAINER], found[NOTEBOOK]) == ([(True, 10), (False, 10)], [(False, 10)] * 2)


def test_the_work_of_one_that_left_is_not_given_to_one_that_stays(shared):
    shared.verdicts(3)
    shared.driver.burst(TRAINER)
    shared.driver.clear_processes(TRAINER)
    assert shared.verdicts(18)[NOTEBOOK] == [(False, 10)]


@pytest.mark.parametrize("code", [3, 6, 999])
def test_work_that_nvml_gives_to_nobody_makes_nobody_idle(shared, code):
    shared.driver.fail("process_samples", code)
    assert shared.verdicts(21) == {
        "gpu": [(True, 14)] + [(True, 1)] * 20,
        TRAINER: [],
        NOTEBOOK: [],
    }


def test_mps_clients_are_never_judged(watch):
    watch.add(SERVER, TRAINER, NOTEBOOK)
    watch.add(TRAINER, NOTEBOOK, kind="mps")
    watch.verdicts(1)
    assert watch.verdicts(10) == {
        "gpu": [(False, 10)],
        SERVER: [(False, 10)],
        TRAINER: [],
        NOTEBOOK: [],
    }
    watch.driver.set_work(TRAINER, 90)
    found = watch.verdicts(20)
    assert (found[SERVER], found[TRAINER], found[NOTEBOOK]) == ([(True, 10)] * 2, [], [])


@pytest.mark.parametrize("kind", ["compute", "graphics", "mps"])
def test_the_next_reading_shows_who_came_or_left(watch, kind):
    watch.verdicts(2)
    watch.add(TRAINER, kind=kind)
    assert [watch.pids(), watch.pids()] == [[TRAINER], [TRAINER]]
    watch.driver.clear_processes()
    assert watch.pids() == []


def test_a_graphics_process_without_memory_waits_for_a_thorough_reading(watch):
    watch.tick()
    watch.add(TRAINER, kind="graphics", memory=0)
    assert [watch.pids() for _ in range(11)] == [[]] * 9 + [[TRAINER]] * 2


def test_a_list_that_failed_is_asked_again_at_once(watch):
    watch.driver.fail("graphics", 999)
    assert [watch.tick()["pids"] for _ in range(2)] == [{}, {}]
    watch.driver.heal()
    assert watch.pids() == []


def test_changes_of_the_cards_are_noticed(watch):
    watch.verdicts(2)
    other = make_gpus(2)[1]
    watch.driver.set_gpus([other])
    assert list(watch.tick()["pids"]) == [other.uuid]
    watch.driver.set_gpus([parent := split(other, "1g.10gb")])
    assert list(watch.tick(10)["pids"]) == [parent.instances[0].uuid]
    watch.driver.lose(0)
    assert [error["code"] for error in watch.tick()["errors"]] == [15]


@pytest.mark.parametrize("kind", ["Compute", "Graphics", "MPSCompute"])
def test_a_list_is_read_as_pynvml_reads_it(watch, kind):
    watch.add(TRAINER, NOTEBOOK, kind=kind.removesuffix("Compute").lower() or "compute")
    watch.add(SERVER, kind=kind.removesuffix("Compute").lower() or "compute", memory=None)
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    theirs = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v3")(handle)
    lists = ProcessLists()
    listing = lists.read(handle, None, thorough=True)
    assert len(theirs) == 3
    assert [each[:3] for each in listing.by_pid.values()] == [
        (each.pid, each.usedGpuMemory, (each.gpuInstanceId, each.computeInstanceId))
        for each in theirs
    ]
    assert lists.read(handle, None, thorough=True) is listing


EACH_TICK = ["HandleByIndex_v2", "UUID", "MemoryInfo_v2", "UtilizationRates"]
EACH_TICK += ["ComputeRunningProcesses_v3"]
THOROUGH = ["MigMode", "GraphicsRunningProcesses_v3", "MPSComputeRunningProcesses_v3"]


@pytest.mark.parametrize(
    ("processes", "percent", "in_doubt"),
    [
        (1, 90, []),
        (1, 0, ["EncoderUtilization", "DecoderUtilization", "Samples", "Samples", "Samples"]),
        (2, 90, ["ProcessUtilization"]),
    ],
    ids=["busy", "idle", "shared"],
)
def test_the_calls_of_ten_ticks_on_eight_gpus(watch, processes, percent, in_doubt):
    watch.driver.set_gpus(make_gpus(8))
    for index in range(8):
        watch.add(*range(TRAINER, TRAINER + processes), index=index)
    watch.driver.set_work(TRAINER, percent)
    watch.tick()
    watch.calls.clear()
    watch.verdicts(10)
    assert watch.calls == Counter(["Count_v2"] * 10 + (EACH_TICK * 10 + THOROUGH + in_doubt) * 8)
