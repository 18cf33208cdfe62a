"""The child that asks the kernel what a device cgroup allows."""

import os
import signal
import subprocess
import sys

from agent.host import cgroup_probe


def test_the_probe_is_killed_when_its_parent_lets_go(tmp_path):
    """A FIFO in place of a cgroup's file holds it, as a frozen cgroup would."""
    os.mkfifo(tmp_path / "cgroup.freeze")
    argv = [sys.executable, "-I", "-S", cgroup_probe.__file__, str(os.getpid())]
    with (
        subprocess.Popen([*argv, f"/dev/null=4:{tmp_path}"], stdin=subprocess.PIPE) as probe,
        open(tmp_path / "cgroup.freeze", "w"),  # opens once the probe is there
    ):
        probe.stdin.close()
        assert probe.wait(timeout=30) == -signal.SIGKILL
