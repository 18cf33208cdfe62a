"""The CUDA probe over the stand-in libcuda, and what the stand-in NVML says of health."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from agent.host import cuda_probe
from rig import health
from rig.driver import GPU_IS_LOST, NOT_SUPPORTED, make_gpus, split
from rig.wait import wait_for

NO_FUNCTION = 13
# Prints the value of each expression, or NVML's error. `Get...` is pynvml's call for one GPU.
ASK = """
import ctypes, functools, json, sys, pynvml
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex(int(sys.argv[1]))
for name in dir(pynvml):
    if name.startswith("nvmlDeviceGet"):
        globals()[name.removeprefix("nvmlDevice")] = functools.partial(getattr(pynvml, name), gpu)

def field(*key):
    (answer,) = GetFieldValues([key if key[1:] else key[0]])
    return answer.nvmlReturn, answer.valueType, answer.value.uiVal

def filled(call, struct, *names):
    call(ctypes.byref(struct))
    return [getattr(struct, name) for name in names]

def fabric():
    return filled(GetGpuFabricInfo, pynvml.c_nvmlGpuFabricInfo_t(), "state", "status")

def sram():
    names = ("volatileUncParity", "aggregateUncParity", "bThresholdExceeded")
    return filled(GetSramEccErrorStatus, pynvml.c_nvmlEccSramErrorStatus_v1_t(), *names)

def licenses():
    found = GetGridLicensableFeatures()
    features = found.gridLicensableFeatures[: found.licensableFeaturesCount]
    return found.isGridLicenseSupported, [(f.featureEnabled, f.featureState) for f in features]

def mebibytes():
    exact = GetMemoryInfo(pynvml.nvmlMemory_v2)
    return exact.reserved >> 20, exact.used >> 20, GetMemoryInfo().used >> 20

def listed():
    return [(each.pid, each.gpuInstanceId) for each in GetComputeRunningProcesses()]

def answer(expression):
    try:
        return eval(expression)
    except pynvml.NVMLError as error:
        return {"error": error.value}

print(json.dumps({expression: answer(expression) for expression in sys.argv[2:]}))
"""
UNSUPPORTED = {"error": NOT_SUPPORTED}
NO_INSTANCE = 2**32 - 1

HEALTHY = {
    "field(230)": [0, 1, 0],
    "field(29)": [NOT_SUPPORTED, 1, 0],
    "field(30)": [NOT_SUPPORTED, 1, 0],
    "field(165, 0)": [NOT_SUPPORTED, 1, 0],
    "GetRemappedRows()": [0, 0, 0, 0],
    "GetRetiredPagesPendingStatus()": UNSUPPORTED,
    "GetTotalEccErrors(1, 0)": 0,
    "GetTotalEccErrors(1, 1)": 0,
    "GetTotalEccErrors(0, 0)": 0,
    "sram()": [0, 0, 0],
    "GetUnrepairableMemoryFlag_v1()": UNSUPPORTED,
    "fabric()": [0, NOT_SUPPORTED],
    "GetVirtualizationMode()": 0,
    "licenses()": [0, []],
    "GetCurrentClocksEventReasons()": 0,
    "GetCurrentClocksThrottleReasons()": 0,
    "GetClockInfo(1)": 1980,
    "GetMaxClockInfo(1)": 1980,
    "GetTemperature(0)": 35,
    "GetTemperatureThreshold(1)": 89,
    "GetPowerUsage()": 70_000,
    "GetEnforcedPowerLimit()": 700_000,
    "GetCurrPcieLinkWidth()": 16,
    "GetMaxPcieLinkWidth()": 16,
    "GetCurrPcieLinkGeneration()": 5,
    "GetMaxPcieLinkGeneration()": 5,
    "GetNvLinkState(0)": UNSUPPORTED,
    "GetComputeMode()": 0,
    "mebibytes()": [480, 0, 480],
}
SRAM_ERRORS = {
    "volatile": {"uncorrectable": 1},
    "aggregate": {"uncorrectable": 5},
    "location": "sram",
}


def ask(index, *expressions):
    argv = [sys.executable, "-c", ASK, str(index), *expressions]
    return json.loads(subprocess.check_output(argv, timeout=60))


def listed(index):
    return ask(index, "listed()")["listed()"]


@contextmanager
def probing(visible, depth="memory"):
    argv = [sys.executable, "-IS", cuda_probe.__file__, depth]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": visible}
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def answer_of(process):
    return process.communicate(timeout=60)[0].strip()


def probe(visible, depth="memory"):
    with probing(visible, depth) as process:
        return answer_of(process)


def wait_for_step(driver, step, uuid):
    wait_for(lambda: (step, uuid) in driver.cuda_calls(), f"the probe's step {step}")


@pytest.mark.parametrize(
    ("groups", "changes"),
    [
        ({}, {}),
        (
            {"recovery_action": "drain-and-reset", "compute_mode": "prohibited"},
            {"field(230)": [0, 1, 4], "GetComputeMode()": 2},
        ),
        (
            {"retired_pages": {"correctable": 3, "pending": True}},
            {"field(29)": [0, 1, 3], "field(30)": [0, 1, 0], "GetRetiredPagesPendingStatus()": 1},
        ),
        (
            {"remapped_rows": {"uncorrectable": 8, "failed": True}, "unrepairable": True},
            {"GetRemappedRows()": [0, 8, 0, 1], "GetUnrepairableMemoryFlag_v1()": 1},
        ),
        (
            {"ecc": SRAM_ERRORS, "sram_threshold": True},
            {"GetTotalEccErrors(1, 0)": 1, "GetTotalEccErrors(1, 1)": 5, "sram()": [1, 5, 1]},
        ),
        (
            {"fabric": "failed", "license": "unlicensed"},
            {"fabric()": [3, 999], "GetVirtualizationMode()": 2, "licenses()": [1, [[1, 0]]]},
        ),
        (
            {"fabric": "in-progress", "license": "licensed"},
            {"fabric()": [2, 0], "GetVirtualizationMode()": 2, "licenses()": [1, [[1, 1]]]},
        ),
        (
            {"clock": {"max_mhz": 1410, "reasons": ["hw-slowdown", "hw-power-brake"]}},
            {
                "GetClockInfo(1)": 1410,
                "GetMaxClockInfo(1)": 1410,
                "GetCurrentClocksEventReasons()": 0x88,
                "GetCurrentClocksThrottleReasons()": 0x88,
            },
        ),
        (
            {"temperature": {"celsius": 95}, "power": {"watts": 20, "limit": "unsupported"}},
            {
                "GetTemperature(0)": 95,
                "GetPowerUsage()": 20_000,
                "GetEnforcedPowerLimit()": UNSUPPORTED,
            },
        ),
        (
            {"pcie": {"generation": 3, "width": 1}, "memory": {"unlisted_mib": 900}},
            {
                "GetCurrPcieLinkGeneration()": 3,
                "GetCurrPcieLinkWidth()": 1,
                "mebibytes()": [480, 900, 1380],
            },
        ),
        (
            dict.fromkeys(("recovery_action", "fabric", "memory"), "unsupported"),
            {
                "field(230)": [NOT_SUPPORTED, 1, 0],
                "fabric()": UNSUPPORTED,
                "mebibytes()": UNSUPPORTED,
            },
        ),
    ],
    ids=lambda each: "+".join(each)[:30],
)
def test_pynvml_reads_what_was_set_and_nothing_else_changes(driver, groups, changes):
    driver.set_health(1, **groups)
    assert ask(1, *HEALTHY) == HEALTHY | changes


def test_health_is_merged_value_by_value_until_it_is_cleared(driver):
    driver.set_health(None, ecc={"volatile": {"correctable": 7}})
    driver.set_health(1, ecc={"volatile": {"uncorrectable": 2}})
    counts = ("GetTotalEccErrors(0, 0)", "GetTotalEccErrors(1, 0)")
    assert [list(ask(index, *counts).values()) for index in (0, 1)] == [[7, 0], [7, 2]]

    driver.clear_health()
    assert ask(1, *HEALTHY) == HEALTHY
    with pytest.raises(AssertionError, match="'volatil' is not one of"):
        driver.set_health(0, ecc={"volatil": {}})


def test_nvlink_ports_are_up_down_asleep_or_absent(driver):
    driver.set_health(0, nvlinks=[1, "switch", "down", "asleep"])
    states = ask(0, *(f"GetNvLinkState({port})" for port in range(5)))
    fields = ask(0, *(f"field(165, {port})[::2]" for port in range(5)))
    assert list(states.values()) == [1, 1, 0, 0, UNSUPPORTED]
    assert list(fields.values()) == [[0, 1], [0, 1], [0, 0], [0, 2], [NOT_SUPPORTED, 0]]


def test_an_old_driver_lacks_the_late_calls(install_driver):
    install_driver(make_gpus(1), old=True)
    late = ("sram()", "fabric()", "GetUnrepairableMemoryFlag_v1()", "mebibytes()")
    lacking = {key: {"error": NO_FUNCTION} for key in (*late, "GetCurrentClocksEventReasons()")}
    fields = {key: [NOT_SUPPORTED, 0, 0] for key in ("field(230)", "field(165, 0)")}
    assert ask(0, *HEALTHY) == HEALTHY | lacking | fields


def test_the_health_calls_fail_together(driver):
    driver.fail("health", GPU_IS_LOST, 0)
    failed = {name: {"error": GPU_IS_LOST} for name in HEALTHY if name != "mebibytes()"}
    assert ask(0, *HEALTHY) == HEALTHY | failed


def test_every_case_can_be_applied(install_driver):
    jobs = {
        name: health.apply(install_driver(health.gpus_of(case)), case)
        for name, case in health.cases().items()
    }
    assert len(jobs) == 24
    assert jobs["pcie-one-lane"] == {0: 95, 1: 95}
    assert jobs["healthy-exclusive-process"] == {0: 0}
    assert jobs["wrong-data"] == {}
    assert [probe(gpu.uuid) for gpu in make_gpus(2)] == ["compare 0", "ok"]  # the last case


@pytest.mark.parametrize(
    ("depth", "steps"), [("init", ["init"]), ("memory", ["init", "context", "allocate", "release"])]
)
def test_the_probe_touches_only_the_visible_gpu_and_no_deeper_than_asked(driver, depth, steps):
    uuid = driver.gpus[1].uuid
    assert probe(uuid, depth) == "ok"
    assert driver.cuda_calls() == [(step, uuid) for step in steps]


@pytest.mark.parametrize(
    ("groups", "at_init", "at_memory"),
    [
        ({"cuda": {"init": 802}}, "init 802", "init 802"),
        ({"cuda": {"context": 214}}, "ok", "context 214"),
        ({"cuda": {"allocate": 2}}, "ok", "allocate 2"),
        ({"cuda": {"wrong_data": True}}, "ok", "compare 0"),
        ({"cuda": "missing"}, "library 0", "library 0"),
        ({"compute_mode": "prohibited"}, "ok", "context 46"),
        ({"memory": {"unlisted_mib": 80 * 1024 - 500}}, "ok", "context 2"),
        ({"container": {"uvm": "missing"}}, "ok", "ok"),
    ],
)
def test_the_probe_names_the_step_that_failed(driver, groups, at_init, at_memory):
    uuid = driver.gpus[0].uuid
    driver.set_health(None, **groups)
    assert (probe(uuid, "init"), probe(uuid)) == (at_init, at_memory)
    driver.clear_health()
    assert probe(uuid) == "ok"


def test_a_gpu_that_is_unknown_hidden_or_lost_is_no_device(driver):
    driver.lose(1)
    assert {probe(name) for name in ("GPU-none", "", driver.gpus[1].uuid)} == {"init 100"}
    assert driver.cuda_calls() == []


@pytest.mark.parametrize(
    ("where", "step"), [("init", "init"), ("context", "context"), ("copy", "allocate")]
)
def test_a_hang_lasts_until_it_is_changed(driver, where, step):
    uuid = driver.gpus[0].uuid
    driver.set_health(0, cuda={"hang": where})
    with probing(uuid) as process:
        wait_for_step(driver, step, uuid)
        assert listed(0) == ([[process.pid, NO_INSTANCE]] if where == "copy" else [])
        assert driver.cuda_calls()[-1] == (step, uuid)
        driver.set_health(0, cuda={"hang": None})
        assert answer_of(process) == "ok"


def test_nvml_lists_each_context_on_its_instance_until_its_process_dies(install_driver):
    plain, other = make_gpus(2)
    mig = split(other, "3g.40gb", "2g.20gb")
    driver = install_driver([plain, mig])
    driver.set_health(1, cuda={"hang": "copy"})
    first, second = mig.instances
    with probing(second.uuid) as one, probing(first.uuid) as another:
        for instance in mig.instances:
            wait_for_step(driver, "allocate", instance.uuid)
        expected = [[one.pid, second.gpu_instance], [another.pid, first.gpu_instance]]
        assert (listed(0), sorted(listed(1))) == ([], sorted(expected))
    assert listed(1) == []


def test_exclusive_process_mode_admits_one_context(driver):
    busy, free = (gpu.uuid for gpu in driver.gpus)
    driver.set_health(None, compute_mode="exclusive-process", cuda={"hang": "copy"})
    driver.add_process(0, os.getpid())
    assert (probe(busy, "init"), probe(busy)) == ("ok", "context 46")
    with probing(free):
        wait_for_step(driver, "allocate", free)
        assert probe(free) == "context 46"
