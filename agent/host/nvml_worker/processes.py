"""Finds which processes hold a GPU, from NVML's three lists."""

import ctypes
import functools
import struct
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

import pynvml

from agent.host.nvml_worker.calls import Record, UnusableError, optional

_PID_LIMIT = 2**22
_NO_MEMORY_FIGURE = 2**64 - 1
_RECORD = struct.Struct("IQII")  # nvmlProcessInfo_v2_t: the PID, the memory and the instance's ids
_WIDE_RECORD = struct.Struct("IQII8x")


class Listed(NamedTuple):
    """Holds one process's entry in one of NVML's lists."""

    pid: int
    memory: int | None
    instance: tuple[int, int]  # the ids of its GPU instance and compute instance
    is_mps_client: bool


class _Answer(NamedTuple):
    """Holds one of NVML's lists as it came."""

    kind: str
    record: struct.Struct
    data: bytes


class Listing:
    """Holds a GPU's processes, each once for every list that has it, the MPS list last."""

    def __init__(self, *answers: _Answer) -> None:
        self.answers = answers
        self.processes = [process for answer in answers for process in _parse(answer)]
        self.by_pid = {process.pid: process for process in self.processes}
        self.memory = sum(process.memory or 0 for process in self.processes)


class ProcessLists:
    """Reads one GPU's lists, and gives the same `Listing` again for as long as they are the same.

    Graphics and MPS are mostly empty, and then are asked only with cause.
    """

    def __init__(self) -> None:
        self._signs: tuple[Set[int], int] | None = None
        self._empty: set[str] = set()
        self._compute = self._all = Listing()

    def read(self, handle: Any, memory_used: int | None, thorough: bool) -> Listing:
        """Returns the GPU's processes."""
        answers = [_ask("Compute", handle)]
        self._compute = _renewed(self._compute, answers)
        signs = _signs_of_newcomers(self._compute, memory_used)
        if thorough or signs is None or signs != self._signs:
            self._signs, self._empty = signs, set()
        for kind in ("Graphics", "MPSCompute"):
            if kind in self._empty:
                continue
            answer = optional(functools.partial(_ask, kind, handle))
            if answer and answer.data:
                answers.append(answer)
            else:
                self._empty.add(kind)
        self._all = _renewed(self._all, answers) if len(answers) > 1 else self._compute
        return self._all


def _renewed(last: Listing, answers: list[_Answer]) -> Listing:
    return last if last.answers == tuple(answers) else Listing(*answers)


def _signs_of_newcomers(compute: Listing, memory_used: int | None) -> tuple[Set[int], int] | None:
    """Returns a value that changes when the graphics or MPS list may have gained a process.

    An MPS client joins the compute list, and a graphics process takes memory which that list does
    not explain.
    """
    return None if memory_used is None else (compute.by_pid.keys(), memory_used - compute.memory)


def _ask(kind: str, handle: Any) -> _Answer:
    """Makes the calls that pynvml would, which builds an object for each process each time."""
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    version = "v3" if _exports(f"{name}_v3") else "v2"  # drivers before R510
    if not _exports(f"{name}_{version}"):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    call = getattr(pynvml.nvmlLib, f"{name}_{version}")
    record = _WIDE_RECORD if version == "v3" and _is_early_r535() else _RECORD
    count, buffer = ctypes.c_uint(0), None
    code = call(handle, ctypes.byref(count), None)
    if code == pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
        count.value = 2 * count.value + 5  # more may come meanwhile
        buffer = ctypes.create_string_buffer(count.value * _WIDE_RECORD.size)
        code = call(handle, ctypes.byref(count), buffer)
    if code != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(code)
    return _Answer(kind, record, buffer.raw[: count.value * record.size] if buffer else b"")


@functools.cache
def _exports(symbol: str) -> bool:
    return hasattr(pynvml.nvmlLib, symbol)


def _is_early_r535() -> bool:
    """Tells by its symbols whether the driver writes 32-byte records under the _v3 names."""
    has_first = _exports("nvmlDeviceGetConfComputeMemSizeInfo")
    return has_first and not _exports("nvmlDeviceGetRunningProcessDetailList")


def _parse(answer: _Answer) -> Iterator[Listed]:
    for pid, memory, *instance in answer.record.iter_unpack(answer.data):
        if not 0 < pid <= _PID_LIMIT:
            raise UnusableError("the list is garbled")
        known = None if memory == _NO_MEMORY_FIGURE else memory
        yield Listed(pid, known, (instance[0], instance[1]), answer.kind == "MPSCompute")


def by_device(listing: Listing, devices: list[Record]) -> dict[str, dict[int, Listed]]:
    """Groups processes by UUID and PID. A GPU in MIG mode lists those of all its instances."""
    if "mig" not in devices[0]:
        return {devices[0]["uuid"]: listing.by_pid}
    uuids = {(d["mig"]["gpu_instance"], d["mig"]["compute_instance"]): d["uuid"] for d in devices}
    found: dict[str, dict[int, Listed]] = {uuid: {} for uuid in uuids.values()}
    for process in listing.processes:
        if process.instance not in uuids:
            raise UnusableError(f"PID {process.pid} is on none of its MIG instances")
        found[uuids[process.instance]][process.pid] = process
    return found
