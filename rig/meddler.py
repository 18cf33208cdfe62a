"""Orders for meddler.c, which affects only the processes that are started with `env`."""

import ctypes
import mmap
import platform
import shutil
from contextlib import contextmanager
from pathlib import Path

from rig.cache import cached
from rig.process import run_on_host

SOURCE = Path(__file__).with_name("meddler.c")
LIBRARY = "/usr/lib/meddler.so"
ORDERS = "/run/meddler.orders"


class _Orders(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("clock_offset", "tears", "halts", "halted")),
        *((name, ctypes.c_char * 128) for name in ("folder", "content", "container")),
    )


class Meddler:
    def __init__(self, node):
        shutil.copy(_build_library(), node.path(LIBRARY))
        with node.path(ORDERS).open("w+b") as file:
            file.truncate(ctypes.sizeof(_Orders))
            self._orders = _Orders.from_buffer(mmap.mmap(file.fileno(), 0))
        self.env = {"LD_PRELOAD": LIBRARY, "MEDDLER_ORDERS": ORDERS}

    def step_clock(self, seconds):
        self._orders.clock_offset += seconds

    @contextmanager
    def tearing_write(self, folder, content):
        """The next process to write `content` to a file in `folder` dies halfway through."""
        self._orders.folder, self._orders.content = folder.encode(), content.encode()
        self._orders.tears = True
        try:
            yield
        finally:
            self._orders.tears = False

    @contextmanager
    def halting_in(self, container):
        """Holds a process that calls access() in that container's cgroup. Yields a test for it."""
        self._orders.container = container.encode()
        self._orders.halted, self._orders.halts = False, True
        try:
            yield lambda: bool(self._orders.halted)
        finally:
            self._orders.halts = False


def _build_library():
    def compile_into(directory):
        flags = ["-shared", "-fPIC", "-O2", "-Wall", "-Wextra"]
        run_on_host("gcc", *flags, "-o", directory / "meddler.so", SOURCE, "-ldl")

    inputs = (SOURCE.read_text(), platform.machine(), platform.libc_ver())
    return cached("meddler", inputs, compile_into) / "meddler.so"
