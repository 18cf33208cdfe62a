"""Whether this host can boot nodes, and if not, what would let it."""

import os
import shutil

from rig.old_node import DEVICES_HIERARCHY
from rig.rootfs import KEYRING
from rig.sandbox import ENVIRONMENT

# A program or file, and the Debian package that has it.
COMMON_NEEDS = {"busybox": "busybox-static", "gcc": "gcc", "ip": "iproute2", "pgrep": "procps"}
NODE_NEEDS = {
    "debootstrap": "debootstrap",
    "ssh": "openssh-client",
    "systemd-nspawn": "systemd-container",
    str(KEYRING): "debian-archive-keyring",
}
OLD_NODE_NEEDS = {"dockerd": "docker.io", "/usr/share/doc/python3-venv": "python3-venv"}


def why_unfit(old=False):
    """One line on what stands in the way of booting that kind of node, or None."""
    if old and not DEVICES_HIERARCHY.is_dir():
        return f"an old node needs cgroup v1, and this host has no {DEVICES_HIERARCHY}"
    needs = COMMON_NEEDS | (OLD_NODE_NEEDS if old else NODE_NEEDS)
    missing = [package for need, package in needs.items() if not _is_present(need)]
    steps = [f"run `sudo apt-get install {' '.join(missing)}`"] if missing else []
    if os.geteuid() != 0:
        steps.append("be root")
    return f"to boot a node, {' and '.join(steps)}" if steps else None


def _is_present(need):
    if os.path.isabs(need):
        return os.path.exists(need)
    return shutil.which(need, path=ENVIRONMENT["PATH"]) is not None
