"""Reads Xids, the driver's error reports, from the kernel log.

Unlike NVML's events, the log has the past too, and needs no open client.
"""

import os
import re
from pathlib import Path

from agent.model.stored import FAILED_PROBE, OFF_THE_BUS, Xid

_RECORD = re.compile(r"^\d+,(\d{1,20}),[^;\n]*;((?:NVRM|nvidia).*)", re.MULTILINE | re.ASCII)
_BUS = r"(?P<bus>[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_BUS}[^)]*\): (?P<code>[1-9]\d{{0,8}})\b", re.ASCII)
_DETAIL = re.compile(
    r"recovery action changed from .* to 0x\w+ \(([\w -]{1,40})\)|\b(Nonfatal) +XC", re.ASCII
)
_OFF_THE_BUS = re.compile(rf"NVRM: The NVIDIA GPU {_BUS}.*{OFF_THE_BUS}")
# In the driver's words, and in those of older and of newer kernels.
_FAILED_PROBES = (
    re.compile(rf"NVRM: GPU {_BUS}\.\d: RmInitAdapter failed"),
    re.compile(rf"nvidia: probe of {_BUS}\.\d failed"),
    re.compile(rf"nvidia {_BUS}\.\d: probe with driver nvidia failed"),
)
_MAX_READS = 50_000  # a kernel that logs without end must not hold up the loop


class KernelLog:
    """Follows the kernel log, and reads only what is new at each call."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._partial = b""
        self._latest: dict[tuple[str, int, str], Xid] = {}

    def xids(self) -> list[Xid]:
        """Returns the latest of each Xid on each GPU. Raises OSError if the log cannot be read."""
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        for _ in range(_MAX_READS):
            try:
                chunk = os.read(self._descriptor, 8192)
            except BrokenPipeError:  # the ring overtook this reader, which goes on from its start
                continue
            except BlockingIOError:
                break
            if not chunk:
                break
            whole, _, self._partial = (self._partial + chunk).rpartition(b"\n")
            for sequence, message in _RECORD.findall(whole.decode(errors="replace")):
                if xid := _parse(message, int(sequence)):
                    self._latest[xid.bus_id, xid.code, xid.detail] = xid
        return list(self._latest.values())


def _parse(message: str, sequence: int) -> Xid | None:
    if match := _XID.match(message):
        detail = _DETAIL.search(message)
        words = (detail[1] or detail[2]) if detail else ""
        return Xid(_bus_id(match), int(match["code"]), sequence, words)
    if match := _OFF_THE_BUS.match(message):
        return Xid(_bus_id(match), FAILED_PROBE, sequence, OFF_THE_BUS)
    for pattern in _FAILED_PROBES:
        if match := pattern.match(message):
            return Xid(_bus_id(match), FAILED_PROBE, sequence)
    return None


def _bus_id(match: re.Match[str]) -> str:
    return f"{match['bus'].lower()}.0"
