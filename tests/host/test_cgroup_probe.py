"""The child that asks the kernel what a device cgroup allows."""

import os
import signal
import subprocess
import sys

from agent.host import cgroup_probe


def test_the_probe_is_killed_when_its_parent_lets_go(tmp_path):
    """A FIFO in place of a cgroup's file holds it, as a frozen cgroup would."""
    os.mkfifo(tmp_path / "cgroup.freeze")
    argv = [sys.executable, "-I", "-S", cgroup_probe.__file__, str(os.getpid()), tmp_path]
    with (
        subprocess.Popen([*argv, f"/dev/null=4:{tmp_path}"], stdin=subprocess.PIPE) as probe,
        open(tmp_path / "cgroup.freeze", "w"),  # opens once the probe is there
    ):
        probe.stdin.close()
        assert probe.wait(timeout=30) == -signal.SIGKILL


def test_the_probe_has_left_a_cgroup_by_the_time_that_it_answers(tmp_path):
    home, job, next_job = folders = [tmp_path / name for name in ("home", "job", "next")]
    for folder in folders:
        folder.mkdir()
        (folder / "cgroup.procs").touch()
    os.mkfifo(next_job / "cgroup.freeze")
    visits = [f"/dev/null=4:{folder}" for folder in (job, next_job)]
    argv = [sys.executable, "-I", "-S", cgroup_probe.__file__, str(os.getpid()), home, *visits]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as probe:
        assert probe.stdout.readline() == b"ok /dev/null\n"
        assert [(folder / "cgroup.procs").read_text() for folder in folders] == ["0", "0", ""]
