"""What the kernel knows of containers and processes, behind one object."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

from agent.allocation.formats import Claim
from agent.errors import NoAnswerError
from agent.host import cgroup, gate, procfs
from agent.host.kernel_log import KernelLog
from agent.model.seen import Access, Container, Gap, Process
from agent.model.stored import Xid


class Kernel(Protocol):
    """What the agent asks of it. The demo has a simulated one."""

    @property
    def boot_id(self) -> str: ...
    def xids(self) -> list[Xid] | None: ...
    def hostname(self) -> str: ...
    def blindness(self) -> Gap | None: ...
    def exists(self, pid: int) -> bool: ...
    def is_alive(self, pid: int) -> bool: ...
    def process(self, pid: int) -> Process | None: ...
    def still_has_its_pid(self, process: Process) -> bool: ...
    def claim(self, container: Container) -> Claim | None: ...
    def check_access(
        self, containers: Sequence[Container]
    ) -> Mapping[str, Access | Gap | None]: ...


class LinuxKernel:
    def __init__(self, kernel_log: Path) -> None:
        self._log_path = kernel_log
        self._log = KernelLog(kernel_log)

    @cached_property
    def boot_id(self) -> str:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()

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

    def blindness(self) -> Gap | None:
        """Why no container can be looked into, if that is so."""
        if os.geteuid() == 0:
            return None
        cause = "Without root, the agent cannot see which GPUs a container can reach."
        return Gap("access", cause, "Run it with sudo.")

    def exists(self, pid: int) -> bool:
        """Also while it exits."""
        return os.path.exists(f"/proc/{pid}")

    def is_alive(self, pid: int) -> bool:
        try:
            return procfs.live_thread(pid) is not None
        except PermissionError:  # hidepid hides it, so it is there
            return True

    def process(self, pid: int) -> Process | None:
        return procfs.process(pid)

    def still_has_its_pid(self, process: Process) -> bool:
        try:
            return procfs.born(process.pid) == process.born
        except OSError:
            return False

    def check_access(self, containers: Sequence[Container]) -> dict[str, cgroup.Answer]:
        return cgroup.check_access(containers)

    def claim(self, container: Container) -> Claim | None:
        try:
            return gate.read_claim(container)
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged or misplaced"
            cause = f"Cannot read the gate's claim for {container.title}: {why}."
            raise NoAnswerError(cause, "Run as root. If it lasts, replace the container.") from None
