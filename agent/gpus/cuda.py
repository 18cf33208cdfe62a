"""Tells what the outcome of a CUDA test says about a GPU."""

import re

from agent.model.health import CudaOutcome
from agent.model.snapshot import Snapshot

FABRIC_NOT_READY = 802
_LINE = re.compile(r"^(ok|library|init|context|allocate|copy|compare)(?: (\d{1,9}))?$", re.M)
_ACTIONS = {
    "init": "start",
    "context": "make a context",
    "allocate": "allocate memory",
    "copy": "copy memory",
}
# Only these errors count against a GPU. The others come from the set-up, the load or MPS.
_OF_THE_GPU = {
    3: "initialisation failed",
    46: "device unavailable",
    205: "mapping failed",
    214: "uncorrectable ECC error",
    220: "uncorrectable NVLink error",
    226: "contained error",
    700: "illegal address",
    702: "timeout",
    719: "launch failed",
    FABRIC_NOT_READY: "system not ready",
    999: "unknown error",
}
_OF_SOMETHING_ELSE = {
    2: "out of memory",
    34: "the library is a stub",
    100: "no device",
    803: "libcuda and the kernel's driver differ",
    804: "this GPU cannot use a compatibility libcuda",
    **dict.fromkeys(range(805, 810), "MPS"),
}


def parse(output: str) -> CudaOutcome:
    """Reads the output of host/cuda_probe.py, in which the driver may have printed warnings."""
    lines = _LINE.findall(output)
    if not lines:
        return CudaOutcome("crash")
    step, code = lines[-1]
    return CudaOutcome(step, int(code or 0))


def blames_gpu(outcome: CudaOutcome) -> bool:
    """Tells whether the outcome is a fault, given an idle GPU in the default compute mode."""
    if outcome.step in _ACTIONS:
        return outcome.code in _OF_THE_GPU
    return outcome.step in ("compare", "timeout")


def failed(snapshot: Snapshot) -> set[str]:
    """Returns the GPUs whose card has failed its latest test."""
    blamed = {uuid for uuid, outcome in snapshot.health.cuda.items() if blames_gpu(outcome)}
    boards = {gpu.board for gpu in snapshot.gpus if gpu.uuid in blamed}
    return {gpu.uuid for gpu in snapshot.gpus if gpu.board in boards}


def describe(outcome: CudaOutcome) -> str:
    """Returns a clause that says what went wrong."""
    if outcome.step in _ACTIONS:
        meaning = (_OF_THE_GPU | _OF_SOMETHING_ELSE).get(outcome.code)
        error = f"error {outcome.code}, {meaning}" if meaning else f"error {outcome.code}"
        return f"CUDA could not {_ACTIONS[outcome.step]} ({error})"
    return {
        "library": "libcuda.so.1 could not be loaded",
        "compare": "data that CUDA wrote came back changed",
        "timeout": "CUDA did not answer in time",
        "module": "the module nvidia-uvm is not loaded",
    }.get(outcome.step, "the test ended without an answer")
