"""What the stand-in driver says of a GPU's health, and the cases in tests/gpus/health_cases.

    driver.set_health(1, remapped_rows={"pending": True}, cuda={"context": 46})
    driver.set_health(None, ecc="unsupported")  # every GPU
    driver.clear_health()

Each call changes only the values that it names. "unsupported", for a group or for a value, makes
NVML answer NotSupported. `HEALTHY` has the defaults, which are an idle H100's. The groups:

ecc              {"volatile" or "aggregate": {"correctable", "uncorrectable"}, "location"}
                 The location is "dram" or "sram". The totals count both.
remapped_rows    {"correctable", "uncorrectable", "pending", "failed"}; unsupported under MIG
retired_pages    {"correctable", "uncorrectable", "pending"}; unsupported until it is set
sram_threshold   True or False
unrepairable     True or False; unsupported until it is set
recovery_action  "none", "reset", "reboot", "drain-p2p", "drain-and-reset", "recover-imex",
                 "bus-reset" or "system-reboot"
fabric           "none" (state 0, with an error status), "not-started", "in-progress", "completed",
                 or "failed" (completed, with the status 999)
license          "none" (no vGPU), "licensed" or "unlicensed"
clock            {"mhz", "max_mhz", "reasons"}. Until it is set, mhz follows max_mhz. The reasons
                 are a list of the names in `CLOCK_REASONS`.
temperature      {"celsius", "slowdown"}
power            {"watts", "limit"}
pcie             {"generation", "max_generation", "width", "max_width"}
nvlinks          A list that replaces the topology's links. Each port is a GPU's index, "switch",
                 "down" or "asleep". GetNvLinkState shows a sleeping one as down; field 165 gives 2.
memory           {"reserved_mib", "unlisted_mib"}
compute_mode     "default", "prohibited" or "exclusive-process". A context fails with 46 in the
                 second, and in the third beside another compute process.
cuda             {"init" or "context" or "allocate": CUDA's error code, or 0 for none}
                 {"wrong_data": True} flips one bit of what is read back.
                 {"hang": "init", "context", "copy" or None} blocks there until it is changed.
                 "missing", with the index None, leaves no library that loads.
container        {"uvm": "missing", "wrong-major" or None}, in containers that get this GPU later

`fail`, `hang` and `lose` reach all of NVML's health calls through the call "health", except for
memory, which has "memory". An `old` driver lacks the fabric, SRAM, unrepairable and EventReasons
calls, and the fields 165 and 230.

CUDA sees what CUDA_VISIBLE_DEVICES names, less any lost GPU, and gives 100 if that is nothing.
While a process has a context NVML lists it, with 512 MiB; where they do not fit, it gets 2. So
`cuda={"hang": "copy"}` holds a probe on the GPU. `driver.cuda_calls()` tells what was tried.

A container with a GPU gets libcuda.so.1 in /usr/lib/<multiarch>, and /dev/nvidia-uvm; in legacy
mode only with the `compute` capability, which is on by default. There cuInit gives 999 unless that
node has the host's major. In cdi mode the major comes from the spec, so `nvidia-ctk cdi generate`
and then `node.reload_uvm()` make a stale spec, and generating again cures it.
"""

import json
from dataclasses import replace
from pathlib import Path

from rig.topology import SWITCH

CASES = Path(__file__).parents[1] / "tests/gpus/health_cases"
UNSUPPORTED = "unsupported"
MISSING = "missing"

_NO_ERRORS = {"correctable": 0, "uncorrectable": 0}
HEALTHY = {
    "ecc": {"volatile": _NO_ERRORS, "aggregate": _NO_ERRORS, "location": "dram"},
    "remapped_rows": {**_NO_ERRORS, "pending": False, "failed": False},
    "retired_pages": {**_NO_ERRORS, "pending": False},
    "sram_threshold": False,
    "unrepairable": False,
    "recovery_action": "none",
    "fabric": "none",
    "license": "none",
    "clock": {"mhz": None, "max_mhz": 1980, "reasons": []},
    "temperature": {"celsius": 35, "slowdown": 89},
    "power": {"watts": 70, "limit": 700},
    "pcie": {"generation": 5, "max_generation": 5, "width": 16, "max_width": 16},
    "nvlinks": None,
    "memory": {"reserved_mib": 480, "unlisted_mib": 0},
    "compute_mode": "default",
    "cuda": {"init": 0, "context": 0, "allocate": 0, "wrong_data": False, "hang": None},
    "container": {"uvm": None},
}
_NOT_ON_AN_H100 = {"retired_pages": UNSUPPORTED, "unrepairable": UNSUPPORTED}

CLOCK_REASONS = {
    "idle": 0x1,
    "application-clocks": 0x2,
    "sw-power-cap": 0x4,
    "hw-slowdown": 0x8,
    "sync-boost": 0x10,
    "sw-thermal": 0x20,
    "hw-thermal": 0x40,
    "hw-power-brake": 0x80,
    "display": 0x100,
}
# The number that the libraries and the toolkit read for each word.
_WORDS = {
    "ecc.location": {"dram": 2, "sram": 7},
    "recovery_action": {
        "none": 0,
        "reset": 1,
        "reboot": 2,
        "drain-p2p": 3,
        "drain-and-reset": 4,
        "recover-imex": 5,
        "bus-reset": 6,
        "system-reboot": 7,
    },
    "fabric": {"none": 0, "not-started": 1, "in-progress": 2, "completed": 3, "failed": 4},
    "license": {"none": 0, "licensed": 1, "unlicensed": 2},
    "compute_mode": {"default": 0, "prohibited": 2, "exclusive-process": 3},
    "cuda.hang": {None: 0, "init": 1, "context": 2, "copy": 3},
    "container.uvm": {None: 0, "missing": 1, "wrong-major": 2},
}
_PORTS = {"switch": SWITCH, "down": -2, "asleep": -3}


def cases():
    """Every case, parsed, by name."""
    return {file.stem: json.loads(file.read_text()) for file in sorted(CASES.glob("*.json"))}


def gpus_of(case):
    """The case's cards, for `Driver` or `boot`."""
    from rig.driver import make_gpus  # That module imports this one.

    return [
        replace(gpu, name=card["name"], memory=card["memory_gib"] * 2**30)
        for gpu, card in zip(make_gpus(len(case["gpus"])), case["gpus"], strict=True)
    ]


def apply(driver, case):
    """Give a driver that has the case's GPUs its readings, in place of any earlier ones.

    Returns {index: utilization} for the GPUs with a job, which the caller has to start.
    """
    driver.clear_health()
    jobs = {}
    for reading in case["readings"]:
        groups = dict(reading)
        gpu, job = groups.pop("gpu"), groups.pop("job", None)
        driver.set_health(None if gpu == "all" else gpu, **groups)
        if job:
            indexes = range(len(driver.gpus)) if gpu == "all" else [gpu]
            jobs |= dict.fromkeys(indexes, job["utilization"])
    return jobs


def merge(earlier, changes, healthy=HEALTHY):
    """The earlier values with these changes. A group that was unsupported starts as healthy."""
    merged = dict(earlier)
    for name, value in changes.items():
        assert name in healthy, f"{name!r} is not one of {list(healthy)}"
        if isinstance(healthy[name], dict) and value != UNSUPPORTED:
            before = earlier.get(name, UNSUPPORTED)
            value = merge(healthy[name] if before == UNSUPPORTED else before, value, healthy[name])
        merged[name] = value
    return merged


def record(index, groups):
    """The scenario's line for one GPU."""
    values = dict(_flatten(HEALTHY | _NOT_ON_AN_H100 | groups))
    del values["nvlinks"]
    if values.get("clock.mhz", UNSUPPORTED) is None:
        values["clock.mhz"] = values["clock.max_mhz"]
    supported = {name: value for name, value in values.items() if value != UNSUPPORTED}
    words = (f"{name}={_number(name, value)}" for name, value in supported.items())
    return f"health {index} {' '.join(words)}"


def ports(groups, of_the_topology):
    """The far end of each NVLink port, as the scenario numbers them."""
    links = groups.get("nvlinks")
    if links is None:
        return of_the_topology
    if links == UNSUPPORTED:
        return []
    return [port if isinstance(port, int) else _PORTS[port] for port in links]


def _flatten(values, prefix=""):
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _number(name, value):
    if name in _WORDS:
        assert value in _WORDS[name], f"{name} is one of {list(_WORDS[name])}, not {value!r}"
        return _WORDS[name][value]
    if name == "clock.reasons":
        return sum(CLOCK_REASONS[reason] for reason in set(value))
    return round(value * 1000) if name.startswith("power.") else int(value)  # In milliwatts.
