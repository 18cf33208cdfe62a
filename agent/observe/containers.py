"""Tracks the node's live containers and what each can reach, also between full listings."""

import itertools
from collections.abc import Callable, Iterable, Set
from dataclasses import replace

from agent.allocation.formats import RUNTIME_NAME
from agent.allocation.nodes import Node
from agent.host.linux.cgroup import Unasked
from agent.host.machine import Machine
from agent.model.snapshot import Access, Container, Engine, SourceFailure
from agent.util.errors import NoAnswerError

_BYSTANDERS_EVERY = 4  # listings


def _is_bystander(container: Container) -> bool:
    """Tells whether it has no GPU and no promise of one.

    Its reach cannot drift then, so it is checked less often.
    """
    return container.access == Access() and not (container.resources or container.claim)


class Containers:
    """Keeps the live containers in `by_id`, each with its claim and its access to GPUs."""

    def __init__(self, machine: Machine, after_update: Callable[[], None]) -> None:
        self._machine = machine
        self._after_update = after_update
        self._access_failures: dict[str, SourceFailure] = {}
        self._claim_failures: dict[str, SourceFailure] = {}
        self._docker_failure: SourceFailure | None = None
        self._listings = itertools.count()
        self.by_id: dict[str, Container] = {}
        self.nodes_seen: dict[str, set[Node]] = {}  # all that each one's /dev has ever had
        self.engine: Engine | None = None  # None while Docker gives no answer

    @property
    def failures(self) -> list[SourceFailure]:
        """Returns the current failures to read Docker, the kernel, or one container."""
        of_containers = (*self._access_failures.values(), *self._claim_failures.values())
        failures = (self._docker_failure, self._machine.kernel.inspection_failure(), *of_containers)
        return list(dict.fromkeys(filter(None, failures)))

    def relist(self) -> None:
        """Lists all containers anew and checks their access, as Docker's events are only hints."""
        docker = self._machine.docker
        try:
            self.engine = docker.engine(last=self.engine)
            # To inspect one that is restarting waits for the gate, which may wait for the daemon.
            states = {key: state for key, state in docker.states().items() if state != "restarting"}
            for container_id in self.by_id.keys() - states.keys():
                self._forget(container_id)
            self._inspect([key for key, state in states.items() if self._is_outdated(key, state)])
        except NoAnswerError as error:
            self._lose_docker(error)
            return
        self._docker_failure = None
        everyone = next(self._listings) % _BYSTANDERS_EVERY == 0
        self._check_access([k for k, c in self.by_id.items() if everyone or not _is_bystander(c)])

    def update(self, container_ids: Iterable[str]) -> None:
        """Takes in what Docker's events say has changed."""
        self.look_up(container_ids)
        self._after_update()

    def look_up(self, container_ids: Iterable[str]) -> None:
        """Inspects these containers and checks their access, without calling `after_update`.

        If Docker did not answer last time, it lists all containers instead.
        """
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

    def notice_exits(self, computing: Set[str]) -> None:
        """Marks as stopping each holder of a GPU whose process has ended.

        Docker reports an exit late, and by then the GPU may have a new holder. Those that are
        `computing` are not asked: a container's process outlasts all the others in it.
        """
        for container in self.by_id.values():
            holds_gpus = (container.resources or container.claim) and container.id not in computing
            if holds_gpus and not self._machine.kernel.is_alive(container.pid):
                self._mark_stopping(container)

    def _is_outdated(self, container_id: str, state: str) -> bool:
        known = self.by_id.get(container_id)
        if known is None or known.state != state or not known.claim_known:
            return True
        # A restarted container keeps its id and state, but not its process.
        return not self._machine.kernel.is_alive(known.pid)

    def _inspect(self, container_ids: list[str]) -> None:
        live = self._machine.docker.inspect(container_ids)
        for container_id in container_ids:
            fresh, known = live.get(container_id), self.by_id.get(container_id)
            if fresh is None:
                self._forget(container_id)
                continue
            if known is not None and known.pid == fresh.pid:
                # While it is paused it cannot be asked, so the last answer stands.
                fresh = replace(fresh, access=known.access)
            self.by_id[container_id] = self._with_claim(fresh)

    def _with_claim(self, container: Container) -> Container:
        kernel = self._machine.kernel
        self._claim_failures.pop(container.id, None)
        if container.runtime != RUNTIME_NAME:
            return container
        try:
            return replace(container, claim=kernel.claim(container))
        except NoAnswerError as error:
            if kernel.is_alive(container.pid) and not kernel.inspection_failure():
                self._claim_failures[container.id] = SourceFailure("access", error.cause, error.fix)
            return replace(container, claim_known=False)

    def _check_access(self, container_ids: Iterable[str]) -> None:
        kernel = self._machine.kernel
        if kernel.inspection_failure():
            return
        containers = [self.by_id[key] for key in container_ids if key in self.by_id]
        for container_id, answer in kernel.check_access(containers).items():
            container = self.by_id[container_id]
            self._access_failures.pop(container_id, None)
            if isinstance(answer, Access | Unasked):
                self.nodes_seen.setdefault(container_id, set()).update(answer.visible)
            if answer is None:
                self._mark_stopping(container)
            elif isinstance(answer, SourceFailure):
                self.by_id[container_id] = replace(container, access=None)
                self._access_failures[container_id] = answer
            elif isinstance(answer, Unasked):
                self.by_id[container_id] = replace(container, access=Access(answer.visible, None))
                if not answer.is_routine:
                    self._access_failures[container_id] = answer.failure
            elif answer.allowed is None:
                access = container.access or answer
                self.by_id[container_id] = replace(container, state="paused", access=access)
            else:
                self.by_id[container_id] = replace(container, access=answer)

    def _mark_stopping(self, container: Container) -> None:
        self.by_id[container.id] = replace(container, state="stopping", access=None)

    def _forget(self, container_id: str) -> None:
        self.by_id.pop(container_id, None)
        self.nodes_seen.pop(container_id, None)
        self._access_failures.pop(container_id, None)
        self._claim_failures.pop(container_id, None)

    def _lose_docker(self, error: NoAnswerError) -> None:
        self.engine = None
        self._docker_failure = SourceFailure("docker", error.cause, error.fix)
        self._access_failures.clear()
