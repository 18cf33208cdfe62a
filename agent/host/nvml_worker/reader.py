"""Takes one reading of all GPUs, and asks NVML only for what can have changed."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pynvml

from agent.host.nvml_worker import devices, samples, signals
from agent.host.nvml_worker.calls import Record, UnusableError
from agent.host.nvml_worker.processes import Listed, ProcessLists, by_device
from agent.host.nvml_worker.samples import Moment, WorkVerdict
from agent.host.nvml_worker.work import WorkMeter

# The most seconds between thorough readings: ten one-second scans, well within samples.REACH.
_THOROUGH_WITHIN = 10.5

_Kept = TypeVar("_Kept")


def failure(step: str, error: Exception, index: int | None = None) -> Record:
    """Returns the record of a failed step, with NVML's error code and the GPU's index if any."""
    code = getattr(error, "value", None)
    return {"step": step, "index": index, "code": code, "text": str(error)}


class Reader:
    """Reads all GPUs again and again, and describes each device only once.

    Only a thorough reading, now and then, makes the expensive calls.
    """

    def __init__(self, wsl: bool) -> None:
        self._wsl = wsl
        self._kept: dict[tuple[Any, ...], Any] = {}
        self._still_needed: dict[tuple[Any, ...], Any] = {}
        self._reported: list[Record] | None = None
        self._read_at = self._thorough_at = -math.inf

    def read(self, now: Moment, *, with_health: bool = False) -> Record:
        """Returns one reading. `gpus` is left out while it is the same as in the last one."""
        reading: Record = {"pids": {}, "load": {}, "errors": []}
        found: list[tuple[Record, Any]] = []
        cards: dict[str, Any] = {}
        try:
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            return {"gpus": [], "errors": [failure("count", error)]}
        thorough = self._is_thorough(now)
        # By index, because a lookup by UUID fails when any GPU is lost.
        for index in range(count):
            step = "identify"
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                gpu = self._gpu(handle, index)
                cards[gpu["uuid"]] = handle
                step = "instances"
                parts = list(self._instances(handle, gpu)) or [(gpu, handle)]
                found += parts
                step = "processes"
                if self._wsl:
                    continue
                if gpu["mig_enabled"]:
                    self._read_split(reading, handle, parts)
                else:
                    self._read_whole(reading, handle, gpu, now, thorough)
            except (pynvml.NVMLError, UnicodeDecodeError, UnusableError) as error:
                reading["errors"].append(failure(step, error, index))
        if with_health and not self._wsl:
            reading["signals"] = {uuid: _signals(reading, uuid, h) for uuid, h in cards.items()}
        self._kept, self._still_needed = self._still_needed, {}
        if (gpus := [gpu for gpu, _ in found]) != self._reported:
            self._reported = gpus
            reading["gpus"] = gpus if self._wsl else devices.with_topology(found)
        return reading

    def _is_thorough(self, now: Moment) -> bool:
        """Makes this reading thorough if the next, at this pace, would be too late for that."""
        pace, self._read_at = now.uptime - self._read_at, now.uptime
        if now.uptime + pace - self._thorough_at <= _THOROUGH_WITHIN:
            return False
        self._thorough_at = now.uptime
        return True

    def _gpu(self, handle: Any, index: int) -> Record:
        """Describes a GPU, from the cache if it can.

        The UUID is cheap to ask, and shows that the GPU is still there and still the same.
        """
        uuid = devices.uuid_of(handle)
        split = not self._wsl and self._keep(
            ("mig mode", uuid, self._thorough_at), lambda: devices.is_split(handle)
        )
        identity = {"uuid": uuid, "index": index, "mig_enabled": split}
        return self._keep(tuple(identity.values()), lambda: identity | devices.describe(handle))

    def _instances(self, parent_handle: Any, parent: Record) -> Iterator[tuple[Record, Any]]:
        """Yields a GPU's MIG instances.

        An instance can come back under its old UUID in another place, so both are asked.
        """
        for index, handle in devices.mig_handles(parent_handle) if parent["mig_enabled"] else ():
            uuid = devices.uuid_of(handle)
            mig = {
                "parent": parent["uuid"],
                "index": index,
                "gpu_instance": pynvml.nvmlDeviceGetGpuInstanceId(handle),
                "compute_instance": pynvml.nvmlDeviceGetComputeInstanceId(handle),
            }
            describe = functools.partial(devices.describe_instance, handle, uuid, parent, mig)
            yield self._keep((uuid, parent["index"], *mig.values()), describe), handle

    def _read_whole(
        self, reading: Record, handle: Any, gpu: Record, now: Moment, thorough: bool
    ) -> None:
        uuid = gpu["uuid"]
        memory, percent = samples.memory_used(handle), samples.utilization(handle)
        load: Record = {"memory_used_bytes": memory, "utilization": percent}
        reading["load"][uuid] = load  # it stands even if the lists fail
        listing = self._keep(("lists", uuid), ProcessLists).read(handle, memory, thorough)
        processes = listing.by_pid
        reading["pids"][uuid] = sorted(processes)
        meter = self._keep(("work", uuid), WorkMeter)
        verdict, verdicts = meter.read(handle, processes.keys(), bool(percent), now, thorough)
        key = ("loads", listing, *verdicts.items())
        loads = self._keep(key, lambda: _process_loads(processes, verdicts))
        load |= verdict._asdict() | {"processes": loads}

    def _read_split(self, reading: Record, handle: Any, parts: list[tuple[Record, Any]]) -> None:
        """Adds a GPU in MIG mode to the reading.

        There NVML tells of memory, and nothing of work.
        """
        listing = ProcessLists().read(handle, memory_used=None, thorough=True)
        processes = by_device(listing, [device for device, _ in parts])
        for device, device_handle in parts:
            uuid = device["uuid"]
            reading["pids"][uuid] = sorted(processes[uuid])
            reading["load"][uuid] = {
                "memory_used_bytes": samples.memory_used(device_handle),
                "processes": _process_loads(processes[uuid], {}),
            }

    def _keep(self, key: tuple[Any, ...], make: Callable[[], _Kept]) -> _Kept:
        """Caches a value, which is dropped after the first reading that does not need it."""
        kept: _Kept = self._kept[key] if key in self._kept else make()
        self._still_needed[key] = kept
        return kept


def _signals(reading: Record, uuid: str, handle: Any) -> Record:
    """Reads a card's health. One that is split into instances has no list or load of its own."""
    is_vacant = reading["pids"].get(uuid) == []
    utilization = reading["load"].get(uuid, {}).get("utilization")
    return signals.read(handle, is_vacant=is_vacant) | {"utilization": utilization}


def _process_loads(
    processes: dict[int, Listed], verdicts: dict[int, WorkVerdict]
) -> dict[int, Record]:
    loads: dict[int, Record] = {}
    for pid, process in processes.items():
        loads[pid] = {"memory_bytes": process.memory}
        # NVML gives an MPS client's work to the server.
        if pid in verdicts and not process.is_mps_client:
            loads[pid] |= verdicts[pid]._asdict()
    return loads
