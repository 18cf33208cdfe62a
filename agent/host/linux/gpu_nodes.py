"""Finds the device nodes that lead to GPUs, on the host and in a container's /dev."""

import contextlib
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from agent.allocation import nodes
from agent.allocation.nodes import Node

_MAX_ENTRIES = 10_000
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_MEMBERS = 256
# A chroot confines only its own process. For anyone else, ".." leads on to the container's root.
_TO_THE_TOP = "/.." * 64


def is_wsl() -> bool:
    """Tells whether this machine reaches its GPUs through WSL's /dev/dxg."""
    return os.path.exists(nodes.path(nodes.DXG))


def registered_majors(root: Path = Path("/")) -> dict[str, int]:
    """Returns each driver's major number by its name, or nothing if /proc/devices is unreadable."""
    try:
        lines = re.findall(r"(?m)^ *(\d+) (\S+)$", (root / "proc/devices").read_text())
    except OSError:
        return {}
    return {name: int(major) for major, name in lines}


class GpuNodes:
    """Knows nodes by their numbers, some of which change when the driver is loaded again."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._dev = root / "dev"
        self._caps_major = registered_majors(root).get(nodes.CAPS_FOLDER) or self._major_of_caps()
        self._dxg = None
        with contextlib.suppress(OSError):
            self._dxg = (self._dev / nodes.DXG).stat().st_rdev

    def in_folder(self, dev: str) -> tuple[Node, ...]:
        """Returns the GPU nodes in a /dev. That tree is a container's, so no link is followed."""
        try:
            folder = os.open(dev, _FOLDER)
        except NotADirectoryError:
            return ()
        try:
            found = set(map(self._identify, _devices_in(folder)))
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                found.update(map(self._identify, _devices_under(nodes.CAPS_FOLDER, folder)))
        finally:
            os.close(folder)
        return in_order(node for node in found if node is not None)

    def host_can_open(self, node: Node) -> bool:
        """Tells whether the agent itself can open a node.

        This is the control: where the answer is no for everyone, a no says nothing of a container.
        """
        path = nodes.path(node)
        return os.access(path, access_mode(node)) and self._identify(os.stat(path)) == node

    def _identify(self, device: os.stat_result) -> Node | None:
        major, minor = os.major(device.st_rdev), os.minor(device.st_rdev)
        if major == nodes.NVIDIA_MAJOR and minor in nodes.GPU_MINORS:
            return minor
        if major == self._caps_major and minor in nodes.MIG_CAP_MINORS:
            return nodes.cap(minor)
        return nodes.DXG if device.st_rdev == self._dxg else None

    def _major_of_caps(self) -> int | None:
        """Reads the major from a node, for when /proc/devices lacks it, as in system containers."""
        with contextlib.suppress(OSError):
            for device in _devices_under(str(self._dev / nodes.CAPS_FOLDER)):
                return os.major(device.st_rdev)
        return None


def in_order(found: Iterable[Node]) -> tuple[Node, ...]:
    """Sorts nodes and drops repeats. GPUs' minors come first, then the named nodes."""
    return tuple(sorted(set(found), key=lambda node: (isinstance(node, str), node)))


def access_mode(node: Node) -> int:
    """Returns the access that a node needs. The driver only reads a capability's node."""
    return os.R_OK if str(node).startswith(nodes.CAPS_FOLDER) else os.R_OK | os.W_OK


def _devices_under(name: str, parent: int | None = None) -> list[os.stat_result]:
    folder = os.open(name, _FOLDER, dir_fd=parent)
    try:
        return list(_devices_in(folder))
    finally:
        os.close(folder)


def _devices_in(folder: int) -> Iterator[os.stat_result]:
    with os.scandir(folder) as entries:
        for entry in itertools.islice(entries, _MAX_ENTRIES):
            if entry.is_symlink() or entry.is_dir():  # the listing itself tells these
                continue
            # Bind-mounted nodes are listed as plain files, so any other entry needs its stat.
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISCHR((device := entry.stat(follow_symlinks=False)).st_mode):
                    yield device


def visible(gpu_nodes: GpuNodes, pids: Iterable[int]) -> tuple[Node, ...] | None:
    """Returns the GPU nodes under these processes' roots, and above any chroot.

    The result is None if there is no /dev.
    """
    host = _identity(os.stat("/"))
    by_folder: dict[tuple[int, int], tuple[Node, ...]] = {}
    for pid in pids:
        for root in (f"/proc/{pid}/root", f"/proc/{pid}/root{_TO_THE_TOP}"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                folder = _identity(os.lstat(f"{root}/dev"))
                # On its way in, an exec is in the container's cgroup but has the host's root.
                if folder not in by_folder and _identity(os.stat(root)) != host:
                    by_folder[folder] = gpu_nodes.in_folder(f"{root}/dev")
    return in_order(itertools.chain(*by_folder.values())) if by_folder else None


def members(cgroup: Path) -> Iterator[int]:
    """Yields the first few processes in a cgroup, or below it."""
    return itertools.islice(_all_members(cgroup), _MAX_MEMBERS)


def _all_members(cgroup: Path) -> Iterator[int]:
    for folder, _, _ in os.walk(cgroup):
        with contextlib.suppress(OSError):  # it has just been removed
            yield from map(int, Path(folder, "cgroup.procs").read_text().split())


def _identity(file: os.stat_result) -> tuple[int, int]:
    return file.st_dev, file.st_ino
