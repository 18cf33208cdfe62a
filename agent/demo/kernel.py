"""Simulates the node's kernel, in which each container is one process."""

from collections.abc import Callable, Mapping, Sequence

from agent.allocation.formats import Claim
from agent.model.snapshot import Access, Container, Process
from agent.model.stored import Xid


class SimulatedKernel:
    """Implements `host.kernel.Kernel` from the simulated node's containers."""

    boot_id = "simulated"
    in_initial_pid_namespace = True

    def __init__(self, containers: Callable[[], Mapping[str, Container]]) -> None:
        self._containers = containers
        self.logged: list[Xid] = []

    def xids(self) -> list[Xid]:
        """Returns the Xids that have been put in `logged`."""
        return list(self.logged)

    def hostname(self) -> str:
        """Returns the simulated node's fixed name."""
        return "simulated-node"

    def inspection_failure(self) -> None:
        """Returns None, since nothing hides a simulated process from the agent."""

    def is_alive(self, pid: int) -> bool:
        """Tells whether a container has this PID."""
        return self.process(pid) is not None

    def stamp(self, pid: int) -> int | None:
        """Returns a live PID as its own stamp, since no PID is used twice here."""
        return pid if self.is_alive(pid) else None

    def process(self, pid: int) -> Process | None:
        """Returns a `python` process in the container that has this PID, if one does."""
        owners = [c.id for c in self._containers().values() if c.pid == pid]
        return Process(pid, "python", tuple(owners)) if owners else None

    def is_unchanged(self, process: Process) -> bool:
        """Tells whether the process still lives, since nothing else about it can change."""
        return self.is_alive(process.pid)

    def is_exec(self, pid: int, container: Container) -> bool:
        """Tells whether the PID is other than the container's main process."""
        return pid != container.pid

    def claim(self, container: Container) -> Claim | None:
        """Returns the claim that the container was started with, as there is no bundle to read."""
        return container.claim

    def check_access(self, containers: Sequence[Container]) -> dict[str, Access | None]:
        """Returns the access that each container was started with, or None if it has ended."""
        return {c.id: c.access if c.id in self._containers() else None for c in containers}
