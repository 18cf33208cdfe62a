"""The simulated node's kernel, in which each container is one process."""

from collections.abc import Callable, Mapping, Sequence

from agent.allocation.formats import Claim
from agent.model.snapshot import Access, Container, Process
from agent.model.stored import Xid


class SimulatedKernel:
    boot_id = "simulated"
    in_initial_pid_namespace = True

    def __init__(self, containers: Callable[[], Mapping[str, Container]]) -> None:
        self._containers = containers
        self.logged: list[Xid] = []

    def xids(self) -> list[Xid]:
        return list(self.logged)

    def hostname(self) -> str:
        return "simulated-node"

    def blindness(self) -> None:
        return None

    def is_alive(self, pid: int) -> bool:
        return self.process(pid) is not None

    def stamp(self, pid: int) -> int | None:
        return pid if self.is_alive(pid) else None

    def process(self, pid: int) -> Process | None:
        owners = [c.id for c in self._containers().values() if c.pid == pid]
        return Process(pid, "python", tuple(owners)) if owners else None

    def is_unchanged(self, process: Process) -> bool:
        return self.is_alive(process.pid)

    def is_exec(self, pid: int, container: Container) -> bool:
        return pid != container.pid

    def claim(self, container: Container) -> Claim | None:
        return container.claim

    def check_access(self, containers: Sequence[Container]) -> dict[str, Access | None]:
        return {c.id: c.access if c.id in self._containers() else None for c in containers}
