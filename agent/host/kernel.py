"""Gathers behind one object what the kernel knows of containers and processes."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

from agent.allocation.formats import Claim
from agent.host import gate
from agent.host.linux import cgroup, execs, procfs
from agent.host.linux.cgroup_limits import Limits
from agent.host.linux.kernel_log import KernelLog
from agent.model.snapshot import Container, Process, SourceFailure
from agent.model.stored import Xid
from agent.util.errors import NoAnswerError


class Kernel(Protocol):
    """Defines what the agent asks of the kernel. The demo has a simulated one."""

    @property
    def boot_id(self) -> str:
        """Returns an id that changes at each boot."""

    @property
    def in_initial_pid_namespace(self) -> bool:
        """Tells whether the agent runs in the kernel's first PID namespace."""

    def xids(self) -> list[Xid] | None:
        """Returns the latest of each Xid on each GPU, or None if there is no kernel log."""

    def hostname(self) -> str:
        """Returns the node's host name."""

    def inspection_failure(self) -> SourceFailure | None:
        """Returns why no container can be inspected, or None if they can."""

    def stamp(self, pid: int) -> int | None:
        """Returns a number that changes when the PID is reused, or None if no process has it."""

    def is_alive(self, pid: int) -> bool:
        """Tells whether the process has a thread that is not exiting."""

    def process(self, pid: int) -> Process | None:
        """Returns a process's name, containers and start time, or None once it is exiting."""

    def is_unchanged(self, process: Process) -> bool:
        """Tells whether a process still has the same name, and is in the same containers."""

    def is_exec(self, pid: int, container: Container) -> bool:
        """Tells whether a process comes from a `docker exec` or a health check."""

    def claim(self, container: Container) -> Claim | None:
        """Returns the GPUs that the gate gave a container, or None if it left it untouched."""

    def check_access(self, containers: Sequence[Container]) -> Mapping[str, cgroup.Answer]:
        """Finds which GPU nodes each container can open, by container id."""


class LinuxKernel:
    """Implements `Kernel` with /proc, cgroups and the kernel log."""

    def __init__(self, kernel_log: Path) -> None:
        self._log_path = kernel_log
        self._log = KernelLog(kernel_log)
        self._limits = Limits()

    @cached_property
    def boot_id(self) -> str:
        """Returns the id of this boot, which is read once."""
        return procfs.boot_id()

    @cached_property
    def in_initial_pid_namespace(self) -> bool:
        """Tells whether the agent runs in the kernel's first PID namespace."""
        return procfs.in_initial_pid_namespace()

    def xids(self) -> list[Xid] | None:
        """Returns the latest of each Xid on each GPU.

        The result is None on a system that has no kernel log to offer, such as a system container.
        """
        try:
            return self._log.xids()
        except FileNotFoundError:
            return None
        except OSError as error:
            cause = f"Cannot read Xids from {self._log_path}: {error.strerror}."
            fix = "Run it with sudo." if os.geteuid() else "Run it without ProtectKernelLogs=."
            raise NoAnswerError(cause, fix) from None

    def hostname(self) -> str:
        """Returns the node's host name, as `uname -n` does."""
        return os.uname().nodename

    def inspection_failure(self) -> SourceFailure | None:
        """Returns why no container can be inspected, or None if the agent is root and so can."""
        if os.geteuid() == 0:
            return None
        cause = "Without root, the agent cannot see which GPUs a container can reach."
        return SourceFailure("access", cause, "Run it with sudo.")

    def stamp(self, pid: int) -> int | None:
        """Returns a number that changes when the PID is reused, or None if no process has it."""
        return procfs.stamp(pid)

    def is_alive(self, pid: int) -> bool:
        """Tells whether the process has a thread that is not exiting. A hidden one is alive."""
        try:
            return procfs.live_thread(pid) is not None
        except PermissionError:  # hidepid hides it, so it is there
            return True

    def process(self, pid: int) -> Process | None:
        """Returns a process's name, containers and start time, or None once it is exiting."""
        return procfs.process(pid)

    def is_unchanged(self, process: Process) -> bool:
        """Tells whether a process still has the same name, and is in the same containers."""
        return procfs.is_unchanged(process)

    def is_exec(self, pid: int, container: Container) -> bool:
        """Tells whether a process comes from a `docker exec` or a health check.

        A doubt is a yes.
        """
        return execs.is_exec(pid, container.pid)

    def check_access(self, containers: Sequence[Container]) -> dict[str, cgroup.Answer]:
        """Finds which GPU nodes each container can open, without entering a cgroup near a limit."""
        return cgroup.check_access(containers, self._limits)

    def claim(self, container: Container) -> Claim | None:
        """Returns the gate's claim for a container, if any. Raises NoAnswerError if unreadable."""
        try:
            return gate.read_claim(container)
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged or misplaced"
            cause = f"Cannot read the gate's claim for {container.title}: {why}."
            raise NoAnswerError(cause, "Run as root. If it lasts, replace the container.") from None
