"""Reads what /proc says of processes. A function may raise one of `GONE` once a process ends."""

import contextlib
import functools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from agent.host.cuda_probe import PROCESS_NAME
from agent.model.snapshot import Process

CGROUP_ROOT = Path("/sys/fs/cgroup")
_MAX_ANCESTORS = 64
_CHUNK = 4096
_INITIAL_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO
_EXITING = 0x4  # PF_EXITING
_CONTAINER_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")

GONE = (FileNotFoundError, ProcessLookupError)


def _read(pid: int, name: str) -> str:
    """Reads a /proc file with no file object, which would double the cost of most of a scan."""
    descriptor, data = os.open(f"/proc/{pid}/{name}", os.O_RDONLY), b""
    try:
        while len(chunk := os.read(descriptor, _CHUNK)) == _CHUNK:  # these fill each but the last
            data += chunk
    finally:
        os.close(descriptor)
    return (data + chunk).decode(errors="backslashreplace")


def live_thread(pid: int) -> int | None:
    """Returns a thread of the process that is not exiting. The first may end before the others."""
    if _is_live(pid):
        return pid
    with contextlib.suppress(*GONE):
        return next(filter(_is_live, map(int, os.listdir(f"/proc/{pid}/task"))), None)
    return None


def _is_live(thread: int) -> bool:
    try:
        return not int(_stat_fields(thread)[6]) & _EXITING
    except GONE:
        return False


def _stat_fields(pid: int) -> list[str]:
    """Returns 20 fields of `stat` from the state on, as the name before it may hold anything."""
    return _read(pid, "stat").rpartition(")")[2].split(maxsplit=20)


def parent_of(pid: int) -> int:
    """Returns the PID of a process's parent."""
    return int(_stat_fields(pid)[1])


def session_of(pid: int) -> int:
    """Returns the id of a process's session."""
    return int(_stat_fields(pid)[3])


def ancestors(pid: int) -> Iterator[int]:
    """Yields the PIDs of a process's ancestors, nearest first, and stops short of init."""
    for _ in range(_MAX_ANCESTORS):
        if (pid := parent_of(pid)) <= 1:
            break
        yield pid


def stamp(pid: int) -> int | None:
    """Returns a number that differs for each holder of the PID, or None if it has none.

    It is far cheaper to get than the start time. It is the inode of the process's folder, which may
    also change when the kernel is short of memory.
    """
    try:
        return os.stat(f"/proc/{pid}").st_ino
    except OSError:
        return None


def in_initial_pid_namespace() -> bool:
    """Tells whether this process is in the kernel's first PID namespace, and so sees every PID."""
    return os.stat("/proc/self/ns/pid").st_ino == _INITIAL_PID_NAMESPACE


def uptime() -> float:
    """Returns the seconds since boot, including any time suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def born(pid: int) -> float:
    """Returns when a process started, in seconds since boot."""
    return int(_stat_fields(pid)[19]) / os.sysconf("SC_CLK_TCK")


def started_at(pid: int) -> float:
    """Returns when a process started, in seconds since the epoch."""
    return time.time() - uptime() + born(pid)


def cgroups(pid: int) -> dict[str, str]:
    """Returns a process's cgroup path by controller. The unified hierarchy has the empty name."""
    return _parse_cgroups(_read(pid, "cgroup"))


def _parse_cgroups(text: str) -> dict[str, str]:
    rows = (line.split(":", 2) for line in text.split("\n") if line.count(":") > 1)
    return {name: path for _, names, path in rows for name in names.split(",")}


@functools.cache
def device_hierarchy() -> str:
    """Names the cgroup hierarchy that governs devices. A v2 system can still list idle v1 ones."""
    return "" if (CGROUP_ROOT / "cgroup.controllers").exists() else "devices"


def process(pid: int) -> Process | None:
    """Returns a process's name, containers and start time, or None once it has begun to exit."""
    # The name comes from comm: reading cmdline can hang on a process that is stuck in the driver.
    try:
        thread = live_thread(pid)
        if thread is None:
            return None
        name = _read(pid, "comm").removesuffix("\n")
        ids = _container_ids(thread)
        # Anyone can take the name, but not the user.
        is_test = name == PROCESS_NAME and os.stat(f"/proc/{pid}").st_uid in (0, os.geteuid())
        uid = _real_uid(pid)
        birth = born(pid)  # last, so that it is never that of an earlier holder of the PID
    except GONE:
        return None
    if ids:
        ids += _ancestors_container_ids(pid)
    found = Process(pid, name, tuple(dict.fromkeys(ids)), birth, is_test, uid)
    return found if _is_live(thread) else None


def _real_uid(pid: int) -> int:
    """Returns who started a process. The owner of its folder will not do, as that can be root."""
    return int(_read(pid, "status").partition("\nUid:")[2].split(maxsplit=1)[0])


def is_unchanged(known: Process) -> bool:
    """Tells whether a process still has the same name, and is in the same containers."""
    try:
        ids = _container_ids(known.pid)
    except OSError:
        return False
    is_in_place = known.container_ids[: len(ids)] == ids if ids else not known.container_ids
    return is_in_place and name_of(known.pid) == known.name


def _container_ids(pid: int) -> tuple[str, ...]:
    return _container_ids_in(_read(pid, "cgroup"), device_hierarchy())


@functools.lru_cache(maxsize=1024)  # the processes of a container share the text
def _container_ids_in(text: str, hierarchy: str) -> tuple[str, ...]:
    return tuple(_CONTAINER_ID.findall(_parse_cgroups(text).get(hierarchy, "")))


def _ancestors_container_ids(pid: int) -> tuple[str, ...]:
    """Lists the containers of a process's ancestors.

    A Docker or kubelet that is given the host's cgroups puts its containers outside its own.
    """
    ids: tuple[str, ...] = ()
    with contextlib.suppress(*GONE):
        for ancestor in ancestors(pid):
            ids += _container_ids(ancestor)
    return ids


def command_line(pid: int) -> list[str]:
    """Returns a process's arguments. This can hang on a process that is stuck in the driver."""
    return _read(pid, "cmdline").rstrip("\0").split("\0")


def name_of(pid: int) -> str | None:
    """Returns a process's short name, or None if that cannot be read."""
    try:
        return _read(pid, "comm").removesuffix("\n")
    except OSError:
        return None


def working_directory(pid: int) -> Path:
    """Returns a process's current folder."""
    return Path(os.readlink(f"/proc/{pid}/cwd"))


def boot_id() -> str:
    """Returns the id of this boot, as PID 1 sees it.

    In a system container, systemd 252 gives a confined unit the host's id.
    """
    path = "/proc/sys/kernel/random/boot_id"
    try:
        return Path(f"/proc/1/root{path}").read_text().strip()
    except OSError:  # not root
        return Path(path).read_text().strip()
