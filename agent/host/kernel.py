"""What the kernel knows of containers and processes, behind one object."""

import os
from collections.abc import Sequence

from agent.host import cgroup, procfs
from agent.model import Container, Gap, Process


class LinuxKernel:
    def hostname(self) -> str:
        return os.uname().nodename

    def blindness(self) -> Gap | None:
        """Why no container can be looked into, if that is so."""
        if os.geteuid() == 0:
            return None
        cause = "Without root, the agent cannot see which GPUs a container can reach."
        return Gap("access", cause, "Run it with sudo.")

    def is_alive(self, pid: int) -> bool:
        try:
            return procfs.live_thread(pid) is not None
        except PermissionError:  # hidepid hides it, so it is there
            return True

    def process(self, pid: int) -> Process | None:
        return procfs.process(pid)

    def check_access(self, containers: Sequence[Container]) -> dict[str, cgroup.Answer]:
        return cgroup.check_access(containers)
