"""The child process that calls NVML: one JSON reading on stdout for each line on stdin.

It runs as a script and imports nothing of the agent, to stay small and quick to start.
"""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import pynvml

_NOT_OFFERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_PID_LIMIT = 2**22

Record = dict[str, Any]


def _optional(query: Callable[[], Any]) -> Any:
    """None where this GPU or driver has no such thing."""
    try:
        return query()
    except UnicodeDecodeError:
        return None
    except pynvml.NVMLError as error:
        if error.value in _NOT_OFFERED:
            return None
        raise


def _describe(handle: Any) -> Record:
    pci = _optional(lambda: pynvml.nvmlDeviceGetPciInfo(handle))
    return {
        "name": _optional(lambda: pynvml.nvmlDeviceGetName(handle)) or "NVIDIA GPU",
        "minor": _optional(lambda: pynvml.nvmlDeviceGetMinorNumber(handle)),
        "memory_bytes": _optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        "bus_id": None if pci is None else f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
        "mig_enabled": bool(_optional(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0])),
    }


def _listed(kind: str, handle: Any) -> Any:
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    try:
        return getattr(pynvml, f"{name}_v3")(handle)
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
            raise
    return getattr(pynvml, f"{name}_v2")(handle)  # drivers before R510


def _pids(handle: Any) -> list[int]:
    processes = _listed("Compute", handle)
    processes += _optional(lambda: _listed("Graphics", handle)) or []
    processes += _optional(lambda: _listed("MPSCompute", handle)) or []
    pids = sorted({process.pid for process in processes})
    if not all(0 < pid <= _PID_LIMIT for pid in pids):  # early R535 drivers garble the list
        raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
    return pids


def _failure(step: str, error: Exception, index: int | None = None) -> Record:
    code = getattr(error, "value", None)
    return {"step": step, "index": index, "code": code, "text": str(error)}


class Reader:
    def __init__(self) -> None:
        # What this holds cannot change while NVML is open.
        self._described: dict[str, Record] = {}

    def read(self) -> Record:
        reading: Record = {"gpus": [], "pids": {}, "errors": []}
        try:
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            return {"errors": [_failure("count", error)]}
        # By index, because a lookup by UUID fails when any GPU is lost.
        for index in range(count):
            step = "identify"
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = pynvml.nvmlDeviceGetUUID(handle)
                if uuid not in self._described:
                    self._described[uuid] = _describe(handle)
                reading["gpus"].append({"uuid": uuid, "index": index, **self._described[uuid]})
                step = "processes"
                reading["pids"][uuid] = _pids(handle)
            except (pynvml.NVMLError, UnicodeDecodeError) as error:
                reading["errors"].append(_failure(step, error, index))
        return reading


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when this ends
    # The driver prints warnings to stdout, which must not mix with the readings.
    with open(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            print(json.dumps({"errors": [_failure("init", error)]}), file=replies)
            return
        reader = Reader()
        for _request in sys.stdin:
            print(json.dumps(reader.read()), file=replies)
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


if __name__ == "__main__":
    main()
