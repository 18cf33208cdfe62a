"""The GPU nodes in a container's /dev, whatever its processes have made their root."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from agent.allocation.nodes import Node
from agent.host.linux.gpu_nodes import GpuNodes, in_order

_MAX_MEMBERS = 256
# A chroot confines only its own process. For anyone else, ".." leads on to the container's root.
_TO_THE_TOP = "/.." * 64


def visible(gpu_nodes: GpuNodes, pids: Iterable[int]) -> tuple[Node, ...] | None:
    """Those under these processes' roots, and above any chroot. None if there is no /dev."""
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
    """The first few processes in a cgroup, or below it."""
    return itertools.islice(_all_members(cgroup), _MAX_MEMBERS)


def _all_members(cgroup: Path) -> Iterator[int]:
    for folder, _, _ in os.walk(cgroup):
        with contextlib.suppress(OSError):  # it has just been removed
            yield from map(int, Path(folder, "cgroup.procs").read_text().split())


def _identity(file: os.stat_result) -> tuple[int, int]:
    return file.st_dev, file.st_ino
