<<<<<<< Updated upstream
"""The child process that calls NVML: one JSON reading on stdout for each line on stdin.

It runs as a script and imports nothing of the agent, to stay small and quick to start.
=======
"""One JSON reading on stdout for each line on stdin.

>>>>>>> Stashed changes
With the argument `wsl`, it asks for nothing but the list of GPUs.
"""

import contextlib
<<<<<<< Updated upstream
import ctypes
import functools
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

_NOT_OFFERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_PID_LIMIT = 2**22
_NVSWITCH = 2
_PCIE_LEVELS = {0: "BOARD", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}
_EMPTY_SLOT = (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"
# Jetson gives no prefix, and before R470 an instance is MIG-GPU-<its parent's digits>/<GI>/<CI>.
_UUID = re.compile(r"(MIG-)?(GPU-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(/\d+/\d+)?")

Record = dict[str, Any]


class _UnusableError(Exception):
    """A call succeeded, but its answer makes no sense."""


class _WideProcessInfo(ctypes.Structure):
    _fields_ = (*pynvml.c_nvmlProcessInfo_v2_t._fields_, ("unused", ctypes.c_ulonglong))


def _match_process_records() -> None:
    """Early R535 writes 32-byte records under the _v3 names. Its other symbols give it away."""
    exports = functools.partial(hasattr, pynvml.nvmlLib)
    if exports("nvmlDeviceGetConfComputeMemSizeInfo") and not exports(
        "nvmlDeviceGetRunningProcessDetailList"
    ):
        pynvml.c_nvmlProcessInfo_v3_t = _WideProcessInfo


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


def _uuid(handle: Any) -> str:
    """It goes into daemon.json, where a garbled one would take the real one's place."""
    uuid: str = pynvml.nvmlDeviceGetUUID(handle)
    if not _UUID.fullmatch(uuid):
        raise _UnusableError(f"{uuid!r} is no UUID")
    return uuid


def _describe(handle: Any) -> Record:
    bus_id = _bus_id(_optional(lambda: pynvml.nvmlDeviceGetPciInfo(handle)))
    return {
        "name": _optional(lambda: pynvml.nvmlDeviceGetName(handle)) or "NVIDIA GPU",
        "minor": _optional(lambda: pynvml.nvmlDeviceGetMinorNumber(handle)),
        "memory_bytes": _optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        "bus_id": bus_id,
        "numa_node": _numa_node(bus_id),
    }


def _mig_handles(parent: Any) -> Iterator[tuple[int, Any]]:
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        try:
            yield index, pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, index)
        except pynvml.NVMLError as error:
            if error.value not in _EMPTY_SLOT:
                raise


@functools.cache
def _cap_minors(table: str) -> dict[str, int]:
    """A fixed table of every possible instance, by names such as gpu0/gi1/access."""
    try:
        with open(table) as file:
            return {name: int(minor) for name, minor in map(str.split, file)}
    except (OSError, ValueError):
        return {}


def caps(minor: int, gpu_instance: int, compute_instance: int, table: str) -> list[int]:
    """The minors of an instance's two nodes: from the driver's table, else as it numbers them."""
    listed, folder = _cap_minors(table), f"gpu{minor}/gi{gpu_instance}"
    first = 3 + 135 * minor + 9 * gpu_instance
    return [
        listed.get(f"{folder}/access", first),
        listed.get(f"{folder}/ci{compute_instance}/access", first + 1 + compute_instance),
    ]


def _describe_instance(handle: Any, uuid: str, parent: Record, mig: Record) -> Record:
    minor, ids = parent["minor"], (mig["gpu_instance"], mig["compute_instance"])
    return {
        **{key: parent[key] for key in ("index", "minor", "bus_id")},
        "uuid": uuid,
        "name": _optional(lambda: pynvml.nvmlDeviceGetName(handle)) or "MIG instance",
        "memory_bytes": _optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        "mig": mig | {"caps": [] if minor is None else caps(minor, *ids, _MIG_MINORS)},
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


def _processes(handle: Any) -> list[Any]:
    processes: list[Any] = _listed("Compute", handle)
    processes += _optional(lambda: _listed("Graphics", handle)) or []
    processes += _optional(lambda: _listed("MPSCompute", handle)) or []
    if not all(0 < process.pid <= _PID_LIMIT for process in processes):
        raise _UnusableError("the list is garbled")
    return processes


def _pids(handle: Any, devices: list[Record]) -> dict[str, list[int]]:
    """By UUID. A GPU in MIG mode lists the processes of all its instances."""
    processes = _processes(handle)
    if "mig" not in devices[0]:
        return {devices[0]["uuid"]: sorted({process.pid for process in processes})}
    uuids = {(d["mig"]["gpu_instance"], d["mig"]["compute_instance"]): d["uuid"] for d in devices}
    pids: dict[str, set[int]] = {uuid: set() for uuid in uuids.values()}
    for process in processes:
        uuid = uuids.get((process.gpuInstanceId, process.computeInstanceId))
        if uuid is None:
            raise _UnusableError(f"PID {process.pid} is on none of its MIG instances")
        pids[uuid].add(process.pid)
    return {uuid: sorted(each) for uuid, each in pids.items()}


def _failure(step: str, error: Exception, index: int | None = None) -> Record:
    code = getattr(error, "value", None)
    return {"step": step, "index": index, "code": code, "text": str(error)}


class Reader:
    """Each reading asks only which devices there are. A device is described once."""

    def __init__(self, wsl: bool) -> None:
        self._wsl = wsl
        self._described: dict[tuple[Any, ...], Record] = {}
        self._still_there: dict[tuple[Any, ...], Record] = {}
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
                gpu = self._gpu(handle, index)
                step = "instances"
                devices = list(self._instances(handle, gpu)) or [gpu]
                found += [(device, handle) for device in devices]
                step = "processes"
                reading["pids"] |= {} if self._wsl else _pids(handle, devices)
            except (pynvml.NVMLError, UnicodeDecodeError, _UnusableError) as error:
                reading["errors"].append(_failure(step, error, index))
        self._described, self._still_there = self._still_there, {}
        if (gpus := [gpu for gpu, _ in found]) != self._reported:
            self._reported = gpus
            reading["gpus"] = gpus if self._wsl else _with_topology(found)
        return reading

    def _gpu(self, handle: Any, index: int) -> Record:
        uuid = _uuid(handle)
        split = not self._wsl and bool(_optional(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0]))
        identity = {"uuid": uuid, "index": index, "mig_enabled": split}
        return self._once(tuple(identity.values()), lambda: identity | _describe(handle))

    def _instances(self, parent_handle: Any, parent: Record) -> Iterator[Record]:
        """An instance can come back under its old UUID in another place, so both are asked."""
        for index, handle in _mig_handles(parent_handle) if parent["mig_enabled"] else ():
            uuid = _uuid(handle)
            mig = {
                "parent": parent["uuid"],
                "index": index,
                "gpu_instance": pynvml.nvmlDeviceGetGpuInstanceId(handle),
                "compute_instance": pynvml.nvmlDeviceGetComputeInstanceId(handle),
            }
            describe = functools.partial(_describe_instance, handle, uuid, parent, mig)
            yield self._once((uuid, parent["index"], *mig.values()), describe)

    def _once(self, identity: tuple[Any, ...], describe: Callable[[], Record]) -> Record:
        record = self._still_there[identity] = self._described.get(identity) or describe()
        return record


def _with_topology(found: list[tuple[Record, Any]]) -> list[Record]:
    """MIG instances have no links."""
    whole = [(gpu, handle) for gpu, handle in found if "mig" not in gpu]
    return [
        gpu if "mig" in gpu else gpu | _topology(handle, [p for p in whole if p[0] is not gpu])
        for gpu, handle in found
    ]
=======
import json
import os
import signal
import sys

import pynvml

from agent.host.nvml_worker.processes import match_process_records
from agent.host.nvml_worker.reader import Reader, failure
from agent.host.nvml_worker.samples import Moment
>>>>>>> Stashed changes


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when this ends
    # The driver prints warnings to stdout, which must not mix with the readings.
    with open(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
<<<<<<< Updated upstream
            print(json.dumps({"gpus": [], "errors": [_failure("init", error)]}), file=replies)
            return
        _match_process_records()
        reader = Reader(wsl="wsl" in sys.argv[1:])
        for _request in sys.stdin:
            print(json.dumps(reader.read()), file=replies)
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


if __name__ == "__main__":
    main()
=======
            print(json.dumps({"gpus": [], "errors": [failure("init", error)]}), file=replies)
            return
        match_process_records()
        reader = Reader(wsl="wsl" in sys.argv[1:])
        for _request in sys.stdin:
            print(json.dumps(reader.read(Moment.now())), file=replies)
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
>>>>>>> Stashed changes
