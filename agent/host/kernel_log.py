"""Xids from the kernel log. Unlike NVML's events, it has the past too, and needs no open client."""

import os
import re
from pathlib import Path

from agent.model.stored import Xid

_RECORD = re.compile(
    rb"^\d+,(\d{1,20}),[^;\n]*;NVRM: Xid \((?:PCI:)?([0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
    rb"[^)\n]*\): (\d{1,9})\b",
    re.MULTILINE,
)
_MAX_READS = 50_000  # a kernel that logs without end must not hold up the loop


class KernelLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._partial = b""
        self._latest: dict[tuple[str, int], Xid] = {}

    def xids(self) -> list[Xid]:
        """The latest record of each Xid on each GPU. Raises OSError if the log cannot be read."""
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
            for sequence, bus, code in _RECORD.findall(whole):
                xid = Xid(f"{bus.decode().lower()}.0", int(code), int(sequence))
                self._latest[xid.bus_id, xid.code] = xid
        return list(self._latest.values())
