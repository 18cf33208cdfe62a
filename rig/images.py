"""The container images that every node has, made from busybox as there is no registry."""

import shutil
from pathlib import Path

from rig.cache import cached
from rig.process import run_on_host

# PID 1 ignores SIGTERM unless it has a handler, and `docker stop` would then take ten seconds.
IDLE = 'CMD ["sh", "-c", "trap \'exit 0\' TERM; sleep 86400 & wait"]'
IMAGES = {
    "cuda": [IDLE, "ENV NVIDIA_VISIBLE_DEVICES=all"],
    "plain": [IDLE],
}


def busybox_archive():
    """A tar file for `docker import`."""
    busybox = Path(shutil.which("busybox"))

    def build(directory):
        programs = directory / "tree/bin"
        programs.mkdir(parents=True)
        shutil.copy(busybox, programs)
        for applet in set(run_on_host(busybox, "--list").split()) - {"busybox"}:
            (programs / applet).symlink_to("busybox")
        run_on_host("tar", "-cf", directory / "busybox.tar", "-C", programs.parent, ".")

    return cached("busybox", busybox.read_bytes(), build) / "busybox.tar"
