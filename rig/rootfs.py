"""The Debian tree that a Node boots: trixie, or the suite that NODE_SUITE names."""

import os
import platform
from pathlib import Path

from rig.cache import cached
from rig.process import run_on_host

SUITE = os.environ.get("NODE_SUITE") or "trixie"
# Before trixie, the client is part of docker.io.
DOCKER = "docker.io" if SUITE == "bookworm" else "docker.io,docker-cli"
PACKAGES = (
    f"systemd,systemd-sysv,dbus,{DOCKER},python3,python3-venv,iproute2,procps,"
    "openssh-client,openssh-server,sudo"
)
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def debian_tree():
    """Takes about a minute and 630 MB the first time."""
    return cached("debian", (SUITE, PACKAGES, platform.machine()), _bootstrap)


def _bootstrap(directory):
    options = ["--variant=minbase", f"--include={PACKAGES}", f"--keyring={KEYRING}"]
    # In a mount namespace, so that an interrupted run leaves no /proc mounted in the cache.
    run_on_host("unshare", "--mount", "debootstrap", *options, SUITE, directory, *_mirrors()[:1])


def _mirrors():
    """The host's own Debian mirrors. With none, as on Ubuntu, debootstrap uses its default."""
    sources = run_on_host("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    return sources.split()
