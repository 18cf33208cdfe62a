"""Finds which processes hold a GPU, from NVML's three lists."""

import ctypes
import functools
from typing import Any, NamedTuple

import pynvml

from agent.host.nvml_worker.calls import Record, UnusableError, optional

_PID_LIMIT = 2**22


class Listed(NamedTuple):
    """Holds one process's entry in one of NVML's lists."""

    pid: int
    memory: int | None
    instance: tuple[int, int]  # the ids of its GPU instance and compute instance
    is_mps_client: bool


class _ProcessInfo(ctypes.Structure):
    _fields_ = pynvml.c_nvmlProcessInfo_v2_t._fields_


class _WideProcessInfo(ctypes.Structure):
    _fields_ = (*pynvml.c_nvmlProcessInfo_v2_t._fields_, ("unused", ctypes.c_ulonglong))


def match_process_records() -> None:
    """Gives pynvml a plain process record, as its own takes twice as long to read.

    Early R535 drivers write 32-byte records under the _v3 names. Their other symbols give them
    away.
    """
    exports = functools.partial(hasattr, pynvml.nvmlLib)
    is_early_r535 = exports("nvmlDeviceGetConfComputeMemSizeInfo") and not exports(
        "nvmlDeviceGetRunningProcessDetailList"
    )
    pynvml.c_nvmlProcessInfo_v3_t = _WideProcessInfo if is_early_r535 else _ProcessInfo


class ProcessLists:
    """Reads one GPU's lists.

    Graphics and MPS are mostly empty, and then are asked only with cause.
    """

    def __init__(self) -> None:
        self._signs: tuple[set[int], int] | None = None
        self._empty: set[str] = set()

    def read(self, handle: Any, memory_used: int | None, thorough: bool) -> list[Listed]:
        """Returns the GPU's processes, each once for every list that has it, the MPS list last."""
        processes = _ask("Compute", handle)
        signs = _signs_of_newcomers(processes, memory_used)
        if thorough or signs is None or signs != self._signs:
            self._signs, self._empty = signs, set()
        for kind in ("Graphics", "MPSCompute"):
            if kind in self._empty:
                continue
            if found := optional(functools.partial(_ask, kind, handle)):
                processes += found
            else:
                self._empty.add(kind)
        return processes


def _signs_of_newcomers(
    compute: list[Listed], memory_used: int | None
) -> tuple[set[int], int] | None:
    """Returns a value that changes when the graphics or MPS list may have gained a process.

    An MPS client joins the compute list, and a graphics process takes memory which that list does
    not explain.
    """
    if memory_used is None:
        return None
    unexplained = memory_used - sum(process.memory or 0 for process in compute)
    return {process.pid for process in compute}, unexplained


def _ask(kind: str, handle: Any) -> list[Listed]:
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    try:
        entries = getattr(pynvml, f"{name}_v3")(handle)
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
            raise
        entries = getattr(pynvml, f"{name}_v2")(handle)  # drivers before R510
    if not all(0 < entry.pid <= _PID_LIMIT for entry in entries):
        raise UnusableError("the list is garbled")
    is_mps = kind == "MPSCompute"
    return [
        Listed(each.pid, each.usedGpuMemory, (each.gpuInstanceId, each.computeInstanceId), is_mps)
        for each in entries
    ]


def by_device(processes: list[Listed], devices: list[Record]) -> dict[str, dict[int, Listed]]:
    """Groups processes by UUID and PID. A GPU in MIG mode lists those of all its instances."""
    if "mig" not in devices[0]:
        return {devices[0]["uuid"]: {process.pid: process for process in processes}}
    uuids = {(d["mig"]["gpu_instance"], d["mig"]["compute_instance"]): d["uuid"] for d in devices}
    found: dict[str, dict[int, Listed]] = {uuid: {} for uuid in uuids.values()}
    for process in processes:
        if process.instance not in uuids:
            raise UnusableError(f"PID {process.pid} is on none of its MIG instances")
        found[uuids[process.instance]][process.pid] = process
    return found
