"""The node's live containers and what each can reach, kept current between full listings."""

from collections.abc import Iterable
from dataclasses import replace

from agent.daemon.machine import Machine
from agent.errors import NoAnswerError
from agent.model import Access, Container, Engine, Gap


class Containers:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._access_gaps: dict[str, Gap] = {}
        self._docker_gap: Gap | None = None
        self.by_id: dict[str, Container] = {}
        self.engine: Engine | None = None  # None while Docker gives no answer

    @property
    def gaps(self) -> list[Gap]:
        gaps = (self._docker_gap, self._machine.kernel.blindness(), *self._access_gaps.values())
        return list(dict.fromkeys(filter(None, gaps)))

    def relist(self) -> None:
        """Events are hints; only this is the truth."""
        docker = self._machine.docker
        try:
            self.engine = docker.engine()
            states = docker.states()
            for container_id in self.by_id.keys() - states.keys():
                self._forget(container_id)
            self._inspect([key for key, state in states.items() if self._is_outdated(key, state)])
        except NoAnswerError as error:
            self._lose_docker(error)
            return
        self._docker_gap = None
        self._check_access(self.by_id)

    def update(self, container_ids: Iterable[str]) -> None:
        if self.engine is None:
            self.relist()
            return
        changed = list(container_ids)
        try:
            self._inspect(changed)
        except NoAnswerError as error:
            self._lose_docker(error)
            return
        self._check_access(changed)

    def notice_exits(self) -> None:
        """Docker reports an exit late, and by then the GPU may have a new holder."""
        for container in self.by_id.values():
            if container.resources and not self._machine.kernel.is_alive(container.pid):
                self._mark_stopping(container)

    def _is_outdated(self, container_id: str, state: str) -> bool:
        known = self.by_id.get(container_id)
        # A restarted container keeps its id and state, but not its process.
        return not (known and known.state == state and self._machine.kernel.is_alive(known.pid))

    def _inspect(self, container_ids: list[str]) -> None:
        for container_id in container_ids:
            fresh = self._machine.docker.inspect(container_id)
            known = self.by_id.get(container_id)
            if fresh is None:
                self._forget(container_id)
            elif known is not None and known.pid == fresh.pid:
                # While it is paused it cannot be asked, so the last answer stands.
                self.by_id[container_id] = replace(fresh, access=known.access)
            else:
                self.by_id[container_id] = fresh

    def _check_access(self, container_ids: Iterable[str]) -> None:
        kernel = self._machine.kernel
        if kernel.blindness():
            return
        containers = [self.by_id[key] for key in container_ids if key in self.by_id]
        for container_id, answer in kernel.check_access(containers).items():
            container = self.by_id[container_id]
            self._access_gaps.pop(container_id, None)
            if isinstance(answer, Access):
                self.by_id[container_id] = replace(container, access=answer)
            elif isinstance(answer, Gap):
                self.by_id[container_id] = replace(container, access=None)
                self._access_gaps[container_id] = answer
            elif kernel.is_alive(container.pid):
                self.by_id[container_id] = replace(container, state="paused")
            else:
                self._mark_stopping(container)

    def _mark_stopping(self, container: Container) -> None:
        self.by_id[container.id] = replace(container, state="stopping", access=None)

    def _forget(self, container_id: str) -> None:
        self.by_id.pop(container_id, None)
        self._access_gaps.pop(container_id, None)

    def _lose_docker(self, error: NoAnswerError) -> None:
        self.engine = None
        self._docker_gap = Gap("docker", error.cause, error.fix)
        self._access_gaps.clear()
