"""Watches daemon.json at every moment, and plays the other tool that rewrites it.

A file can change only by a write, a rename or an unlink, and inotify reports each. So the file is
always valid if nothing but a rename touches it, and it is valid after every rename.
"""

import contextlib
import ctypes
import json
import os
import struct
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

KEY = "node-generic-resources"
_MODIFIED, _MOVED_AWAY, _MOVED_IN, _DELETED, _OVERFLOW = 0x2, 0x40, 0x80, 0x200, 0x4000
_EVENT = struct.Struct("iIII")


class DaemonJson:
    def __init__(self, path: Path, complain: Callable[[str], None]) -> None:
        """The file must be as it should stay."""
        self.versions = 0
        self._path = path
        self._complain = complain
        self._others = json.loads(path.read_text())
        self._resources = sorted(self._others.pop(KEY))
        self._rewrites = 0
        self._lock = threading.Lock()
        libc = ctypes.CDLL(None, use_errno=True)
        self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        changes = _MODIFIED | _MOVED_AWAY | _MOVED_IN | _DELETED
        if libc.inotify_add_watch(self._events, bytes(path.parent), changes) < 0:
            raise OSError(ctypes.get_errno(), f"cannot watch {path.parent}")

    def close(self) -> None:
        os.close(self._events)

    def catch_up(self) -> None:
        if self._lock.acquire(blocking=False):  # else the other tool is at work, and checks
            try:
                self._check(_MOVED_IN)
            finally:
                self._lock.release()

    def has_gpus(self) -> bool:
        with contextlib.suppress(ValueError, OSError):
            return sorted(json.loads(self._path.read_text()).get(KEY, ())) == self._resources
        return False

    @contextlib.contextmanager
    def rewriting(self, in_place: bool) -> Iterator[None]:
        """Sets a key and drops the GPUs. In place, as by `tee`, the file is empty meanwhile."""
        target = self._path if in_place else self._path.with_name("other-tool.tmp")
        with self._lock:
            self._check(_MOVED_IN)
            self._rewrites += 1
            self._others["shutdown-timeout"] = 15 + self._rewrites
            with target.open("w") as file:
                yield
                json.dump(self._others, file, indent=2)
            target.replace(self._path)
            self._check(_MOVED_IN | _MODIFIED)

    def _check(self, allowed: int) -> None:
        changes = list(self._changes())
        if any(change & ~allowed for change in changes):
            self._complain("It was written in place, or removed.")
        if changes:
            self.versions += 1
            if flaw := self._flaw():
                self._complain(flaw)

    def _flaw(self) -> str | None:
        try:
            settings = dict(json.loads(self._path.read_text()))
        except (OSError, ValueError, TypeError) as error:
            return f"It cannot be read: {error}."
        resources = sorted(settings.pop(KEY, self._resources))
        if resources != self._resources:
            return f"Its GPUs are wrong: {sorted(set(resources) ^ set(self._resources))}."
        return None if settings == self._others else f"Its other keys have become {settings}."

    def _changes(self) -> Iterator[int]:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._events, 65536):
                while data:
                    _, mask, _, size = _EVENT.unpack_from(data)
                    name, data = data[_EVENT.size :][:size], data[_EVENT.size + size :]
                    if mask & _OVERFLOW or name.rstrip(b"\0") == os.fsencode(self._path.name):
                        yield mask
