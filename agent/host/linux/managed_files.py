"""Finds what keeps a config file from being edited in place: a package manager, or the kernel."""

import contextlib
import fcntl
import os
import re
import struct
from pathlib import Path

from agent.model.setup import ManagedBy

_PACKAGE_FOLDERS: dict[str, ManagedBy] = {
    "/var/snap": "snap",
    "/snap": "snap",
    "/nix/store": "nixos",
}
_GET_FLAGS = 0x80086601  # FS_IOC_GETFLAGS
_IMMUTABLE_OR_APPEND_ONLY = 0x10 | 0x20


def managed_by(path: Path) -> ManagedBy | None:
    """Returns what manages or locks the file, or None if it can be replaced by a new one."""
    return package_of(path) or kernel_lock_on(path)


def package_of(path: Path) -> ManagedBy | None:
    """Returns the package manager whose folders hold the file or its link's target, if any."""
    target = Path(os.path.realpath(path))
    for folder, manager in _PACKAGE_FOLDERS.items():
        if path.is_relative_to(folder) or target.is_relative_to(folder):
            return manager
    return None


def kernel_lock_on(path: Path) -> ManagedBy | None:
    """Returns why the kernel would refuse to replace the file, such as a bind mount, or None."""
    target = Path(os.path.realpath(path))
    if _is_immutable(target):
        return "immutable"
    if _is_immutable(target.parent):
        return "immutable-folder"
    with contextlib.suppress(OSError):
        if _mount_of(target) != _mount_of(target.parent):
            return "bind-mount"
    return None


def _is_immutable(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        (flags,) = struct.unpack_from("I", fcntl.ioctl(descriptor, _GET_FLAGS, bytes(8)))
    except OSError:  # its file system has no such flags
        return False
    finally:
        os.close(descriptor)
    return bool(flags & _IMMUTABLE_OR_APPEND_ONLY)


def _mount_of(path: Path) -> list[str]:
    """Returns the id of a path's mount.

    Device numbers would not do: a bind mount may come from the same file system.
    """
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text())
    finally:
        os.close(descriptor)
