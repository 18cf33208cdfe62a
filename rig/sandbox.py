"""The namespaces and cgroups that a node lives in.

Every process of a node is in its PID namespace and every mount in its mount namespace.
Killing its init therefore removes them all, whatever state a test left them in.
"""

import ctypes
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rig.cgroups import cgroups_of, create_cgroup, inside, remove_cgroup
from rig.wait import wait_for

ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


class Sandbox:
    def __init__(self, name, log):
        self.cgroups = {mount: own / name for mount, own in cgroups_of("self").items()}
        self.init_pid = None
        self._log = log
        self._launcher = None
        self._visitors = set()

    def start(self, argv, init_name):
        """Run `argv`, which must fork the node's init, and wait until that is `init_name`."""
        for cgroup in self.cgroups.values():
            create_cgroup(cgroup)
        # The node dies with this process even after a SIGKILL, and never sees its Ctrl-C.
        tethered = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount"]
        with self._log.open("w") as log:
            self._launcher = subprocess.Popen(
                [*inside(self.cgroups.values()), *tethered, *map(str, argv)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=ENVIRONMENT,
                start_new_session=True,
            )
        self.init_pid = wait_for(lambda: self._find_init(init_name), "the node's init to start")

    def popen(self, argv, env=None, user=None, **options):
        """Start a command in the node. The Popen is the command itself, so signals reach it."""
        join = inside(cgroups_of(self.init_pid).values())
        enter = ["nsenter", f"--target={self.init_pid}", "-m", "-u", "-i", "-n", "--cgroup"]
        demote = ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups"] if user else []
        variables = [f"{name}={value}" for name, value in {**ENVIRONMENT, **(env or {})}.items()]
        command = [*join, *enter, *demote, "env", "-i", *variables, *map(str, argv)]
        with _children_in_pid_namespace_of(self.init_pid):
            process = subprocess.Popen(command, start_new_session=True, **options)
            self._visitors.add(process)
        for visitor in list(self._visitors):
            if visitor.returncode is not None:  # or a long run would keep them all
                self._visitors.discard(visitor)
        return process

    def stop(self):
        with ExitStack() as afterwards:
            for cgroup in self.cgroups.values():
                afterwards.callback(remove_cgroup, cgroup)
            self._thaw()
            if self._launcher and self._launcher.poll() is None:
                self._kill_init()
            # The kernel holds init back until every process in its namespace has been reaped.
            for process in filter(None, [*self._visitors, self._launcher]):
                process.kill()
                process.wait()

    @contextmanager
    def kept_mounts(self):
        """Yields the start of a command line that finds the launcher's mounts after its end."""
        with open(f"/proc/{self._launcher.pid}/ns/mnt") as namespace:
            yield ["nsenter", f"--mount=/proc/{os.getpid()}/fd/{namespace.fileno()}"]

    def wait_for_end(self):
        wait_for(lambda: self._launcher.poll() is not None, "the node to power off", timeout=60)
        self.stop()

    def _thaw(self):
        """Under cgroup v1, a paused container outlives SIGKILL until it is thawed."""
        for cgroup in self.cgroups.values():
            if (cgroup / "freezer.state").exists():
                for directory, _, _ in os.walk(cgroup):
                    with suppress(OSError):  # The container has just gone.
                        Path(directory, "freezer.state").write_text("THAWED")

    def _kill_init(self):
        for pid in self._launcher_children():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _find_init(self, name):
        assert self._launcher.poll() is None, f"the node did not boot:\n{self._log.read_text()}"
        for pid in self._launcher_children():
            with suppress(FileNotFoundError, ProcessLookupError):  # A short step of the boot.
                if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                    return pid
        return None

    def _launcher_children(self):
        listing = subprocess.run(["pgrep", "-P", str(self._launcher.pid)], capture_output=True)
        return [int(pid) for pid in listing.stdout.split()]


@contextmanager
def _children_in_pid_namespace_of(pid):
    """nsenter would fork to do this, and then stand between the test and the command."""
    with open("/proc/self/ns/pid") as own, open(f"/proc/{pid}/ns/pid") as other:
        try:
            _setns(other)
            yield
        finally:
            _setns(own)


def _setns(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
        raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")
