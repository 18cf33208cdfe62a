"""Reads what stays the same about a GPU or MIG instance: its identity, its size and its links."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import pynvml

from agent.host.nvml_worker.calls import Record, UnusableError, hint, optional

_NVSWITCH = 2
_PCIE_LEVELS = {0: "BOARD", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}
_EMPTY_SLOT = (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"
# Jetson gives no prefix, and before R470 an instance is MIG-GPU-<its parent's digits>/<GI>/<CI>.
_UUID = re.compile(r"(MIG-)?(GPU-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(/\d+/\d+)?")


def uuid_of(handle: Any) -> str:
    """Returns a device's UUID, or raises UnusableError if it is garbled.

    It goes into daemon.json, where a garbled one would take the real one's place.
    """
    uuid: str = pynvml.nvmlDeviceGetUUID(handle)
    if not _UUID.fullmatch(uuid):
        raise UnusableError(f"{uuid!r} is no UUID")
    return uuid


def is_split(handle: Any) -> bool:
    """Tells whether a GPU is in MIG mode."""
    return bool(optional(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0]))


def describe(handle: Any) -> Record:
    """Returns a whole GPU's name, minor, memory, bus id and NUMA node."""
    bus_id = _bus_id(optional(lambda: pynvml.nvmlDeviceGetPciInfo(handle)))
    return {
        "name": optional(lambda: pynvml.nvmlDeviceGetName(handle)) or "NVIDIA GPU",
        "minor": optional(lambda: pynvml.nvmlDeviceGetMinorNumber(handle)),
        "memory_bytes": optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        "bus_id": bus_id,
        "numa_node": _numa_node(bus_id),
    }


def mig_handles(parent: Any) -> Iterator[tuple[int, Any]]:
    """Yields the index and handle of each MIG instance of a GPU."""
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        try:
            yield index, pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, index)
        except pynvml.NVMLError as error:
            if error.value not in _EMPTY_SLOT:
                raise


@functools.cache
def _cap_minors(table: str) -> dict[str, int]:
    """Reads the driver's fixed table of possible instances, by names such as gpu0/gi1/access."""
    try:
        with open(table) as file:
            return {name: int(minor) for name, minor in map(str.split, file)}
    except (OSError, ValueError):
        return {}


def caps(minor: int, gpu_instance: int, compute_instance: int, table: str) -> list[int]:
    """Returns the minors of an instance's two nodes.

    They come from the driver's table, or else are worked out as the driver numbers them.
    """
    listed, folder = _cap_minors(table), f"gpu{minor}/gi{gpu_instance}"
    first = 3 + 135 * minor + 9 * gpu_instance
    return [
        listed.get(f"{folder}/access", first),
        listed.get(f"{folder}/ci{compute_instance}/access", first + 1 + compute_instance),
    ]


def describe_instance(handle: Any, uuid: str, parent: Record, mig: Record) -> Record:
    """Returns a MIG instance's record, which shares its parent's index, minor and bus id."""
    minor, ids = parent["minor"], (mig["gpu_instance"], mig["compute_instance"])
    return {
        **{key: parent[key] for key in ("index", "minor", "bus_id")},
        "uuid": uuid,
        "name": optional(lambda: pynvml.nvmlDeviceGetName(handle)) or "MIG instance",
        "memory_bytes": optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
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


def _topology(handle: Any, peers: list[tuple[Record, Any]]) -> Record:
    switch_links, ends = 0, []
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if not hint(pynvml.nvmlDeviceGetNvLinkState, handle, link):
            continue
        if hint(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link) == _NVSWITCH:
            switch_links += 1
        else:
            ends.append(_bus_id(hint(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)))
    common_ancestor = pynvml.nvmlDeviceGetTopologyCommonAncestor
    links = [
        {
            "peer": peer["uuid"],
            "pcie": _PCIE_LEVELS.get(hint(common_ancestor, handle, peer_handle)),
            "nvlinks": ends.count(peer["bus_id"]) if peer["bus_id"] else 0,
        }
        for peer, peer_handle in peers
    ]
    return {"links": links, "switch_links": switch_links}


def with_topology(found: list[tuple[Record, Any]]) -> list[Record]:
    """Returns the records, with each whole GPU's links to the others. MIG instances have none."""
    whole = [(gpu, handle) for gpu, handle in found if "mig" not in gpu]
    return [
        gpu if "mig" in gpu else gpu | _topology(handle, [p for p in whole if p[0] is not gpu])
        for gpu, handle in found
    ]
