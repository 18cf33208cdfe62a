"""What the kernel knows of containers and processes, behind one object."""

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
    """What the agent asks of it. The demo has a simulated one."""

    @property
    def boot_id(self) -> str: ...
    @property
    def in_initial_pid_namespace(self) -> bool: ...
    def xids(self) -> list[Xid] | None: ...
    def hostname(self) -> str: ...
    def blindness(self) -> SourceFailure | None: ...
    def stamp(self, pid: int) -> int | None: ...
    def is_alive(self, pid: int) -> bool: ...
    def process(self, pid: int) -> Process | None: ...
    def is_unchanged(self, process: Process) -> bool: ...
    def is_exec(self, pid: int, container: Container) -> bool: ...
    def claim(self, container: Container) -> Claim | None: ...
    def check_access(self, containers: Sequence[Container]) -> Mapping[str, cgroup.Answer]: ...


class LinuxKernel:
    def __init__(self, kernel_log: Path) -> None:
        self._log_path = kernel_log
        self._log = KernelLog(kernel_log)
        self._limits = Limits()

    @cached_property
    def boot_id(self) -> str:
        return procfs.boot_id()

    @cached_property
    def in_initial_pid_namespace(self) -> bool:
        return procfs.in_initial_pid_namespace()

    def xids(self) -> list[Xid] | None:
        """None on a system that has no kernel log to offer, such as a system container."""
        try:
            return self._log.xids()
        except FileNotFoundError:
            return None
        except OSError as error:
            cause = f"Cannot read Xids from {self._log_path}: {error.strerror}."
            fix = "Run it with sudo." if os.geteuid() else "Run it without ProtectKernelLogs=."
            raise NoAnswerError(cause, fix) from None

    def hostname(self) -> str:
        return os.uname().nodename

    def blindness(self) -> SourceFailure | None:
        """Why no container can be looked into, if that is so."""
        if os.geteuid() == 0:
            return None
        cause = "Without root, the agent cannot see which GPUs a container can reach."
        return SourceFailure("access", cause, "Run it with sudo.")

    def stamp(self, pid: int) -> int | None:
        """While this stays the same, so does the PID's holder. None once it has none."""
        return procfs.stamp(pid)

    def is_alive(self, pid: int) -> bool:
        try:
            return procfs.live_thread(pid) is not None
        except PermissionError:  # hidepid hides it, so it is there
            return True

    def process(self, pid: int) -> Process | None:
        return procfs.process(pid)

    def is_unchanged(self, process: Process) -> bool:
        return procfs.is_unchanged(process)

    def is_exec(self, pid: int, container: Container) -> bool:
        return execs.is_exec(pid, container.pid)

    def check_access(self, containers: Sequence[Container]) -> dict[str, cgroup.Answer]:
        return cgroup.check_access(containers, self._limits)

    def claim(self, container: Container) -> Claim | None:
        try:
            return gate.read_claim(container)
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged or misplaced"
            cause = f"Cannot read the gate's claim for {container.title}: {why}."
            raise NoAnswerError(cause, "Run as root. If it lasts, replace the container.") from None
