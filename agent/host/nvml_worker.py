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
_NVSWITCH = 2
_PCIE_LEVELS = {0: "BOARD", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}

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
    bus_id = _bus_id(_optional(lambda: pynvml.nvmlDeviceGetPciInfo(handle)))
    return {
        "name": _optional(lambda: pynvml.nvmlDeviceGetName(handle)) or "NVIDIA GPU",
        "minor": _optional(lambda: pynvml.nvmlDeviceGetMinorNumber(handle)),
        "memory_bytes": _optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        "bus_id": bus_id,
        "numa_node": _numa_node(bus_id),
        "mig_enabled": bool(_optional(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0])),
    }


def _bus_id(pci: Any) -> str | None:
    return None if pci is None else f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def _numa_node(bus_id: str | None) -> int | None:
    try:
        with open(f"/sys/bus/pci/devices/{bus_id}/numa_node") as file:
            node = int(file.read())
    except (OSError, ValueError):
        return None
    return node if node >= 0 else None


def _hint(query: Callable[..., Any], *arguments: Any) -> Any:
    """Topology only ranks choices, so no error in it may spoil a reading."""
    try:
        return query(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None


def _topology(handle: Any, peers: list[tuple[Record, Any]]) -> Record:
    switch_links, ends = 0, []
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if not _hint(pynvml.nvmlDeviceGetNvLinkState, handle, link):
            continue
        if _hint(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link) == _NVSWITCH:
            switch_links += 1
        else:
            ends.append(_bus_id(_hint(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)))
    common_ancestor = pynvml.nvmlDeviceGetTopologyCommonAncestor
    links = [
        {
            "peer": peer["uuid"],
            "pcie": _PCIE_LEVELS.get(_hint(common_ancestor, handle, peer_handle)),
            "nvlinks": ends.count(peer["bus_id"]) if peer["bus_id"] else 0,
        }
        for peer, peer_handle in peers
    ]
    return {"links": links, "switch_links": switch_links}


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
        self._reported: list[Record] | None = None

    def read(self) -> Record:
        """`gpus` is left out while it is the same as in the last reading."""
        reading: Record = {"pids": {}, "errors": []}
        found: list[tuple[Record, Any]] = []
        try:
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            return {"gpus": [], "errors": [_failure("count", error)]}
        # By index, because a lookup by UUID fails when any GPU is lost.
        for index in range(count):
            step = "identify"
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = pynvml.nvmlDeviceGetUUID(handle)
                if uuid not in self._described:
                    self._described[uuid] = _describe(handle)
                found.append(({"uuid": uuid, "index": index, **self._described[uuid]}, handle))
                step = "processes"
                reading["pids"][uuid] = _pids(handle)
            except (pynvml.NVMLError, UnicodeDecodeError) as error:
                reading["errors"].append(_failure(step, error, index))
        if (gpus := [gpu for gpu, _ in found]) != self._reported:
            self._reported = gpus
            reading["gpus"] = [
                gpu | _topology(handle, [peer for peer in found if peer[0] is not gpu])
                for gpu, handle in found
            ]
        return reading


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when this ends
    # The driver prints warnings to stdout, which must not mix with the readings.
    with open(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            print(json.dumps({"gpus": [], "errors": [_failure("init", error)]}), file=replies)
            return
        reader = Reader()
        for _request in sys.stdin:
            print(json.dumps(reader.read()), file=replies)
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


if __name__ == "__main__":
    main()
