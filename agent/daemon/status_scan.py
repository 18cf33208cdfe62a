"""Makes the scan that `status` asks for, in which all evidence is newer than the question.

It differs from the command's own scan in two ways. It remembers what a paused container could
reach, and it sees an upgraded driver only once the daemon renews its NVML client.
"""

from collections import deque
from collections.abc import Callable

from agent.daemon.nvml_watch import NvmlWatch
from agent.host.machine import Machine
from agent.model.snapshot import Access
from agent.observe.observer import Observer
from agent.part import NodeState
from agent.status.describe import as_of_now, describe
from agent.status.server import ScanRequest


class StatusScan:
    """Spreads that scan over the scanner's turns, so that no client makes it wait for NVML."""

    def __init__(
        self, machine: Machine, observer: Observer, nvml: NvmlWatch, wake: Callable[[], None]
    ) -> None:
        self._machine = machine
        self._observer = observer
        self._nvml = nvml
        self._wake = wake
        # Only the latest is kept, as the status server has given up on earlier ones.
        self._waiting: deque[ScanRequest] = deque(maxlen=1)
        self._request: ScanRequest | None = None
        self._readings = 0  # since that request was taken up

    def submit(self, request: ScanRequest) -> None:
        """Takes a request, from any thread."""
        self._waiting.append(request)
        self._wake()

    def advance(self, answered: bool) -> bool:
        """Counts NVML's answer, or begins a scan. Tells whether it has listed the containers."""
        if self._request is not None:
            self._readings += answered
            return False
        if not self._waiting or self._machine.nvml.is_asked:  # that answer would be too old
            return False
        request, is_paused = self._waiting.pop(), self._is_paused()
        if not is_paused:
            self._nvml.renew_soon()
            self._nvml.request_for_status()
            self._observer.resync()
            self._check_containers_without_gpus()
        self._request, self._readings = request, 0
        return not is_paused

    def is_complete(self, state: NodeState) -> bool:
        """Tells whether a request can be answered from this state. If not yet, it asks NVML."""
        if self._request is None:
            return False
        untraced = set(state.scan.reading.pids).difference(state.scan.snapshot.use_known)
        # A second reading tells a hidden process from one that has ended.
        if self._readings >= (2 if untraced else 1) or self._is_paused():
            return True
        self._nvml.request()
        return False

    def answer(self, state: NodeState, is_config_current: bool) -> None:
        """Answers the request, or declines it so that `status` scans for itself."""
        request, self._request = self._request, None
        assert request is not None
        if self._waiting:
            self._wake()
        reply: dict[str, object] = {"declined": "failed to describe the node"}
        try:
            if self._is_paused():
                reply = {"declined": "is paused"}
            elif not is_config_current:
                reply = {"declined": "has yet to take up the changed config"}
            else:
                assessment = as_of_now(state.assessment)
                reply = {"status": describe(assessment, state.activity, state.scan.config)}
        finally:
            request.set_result(reply)

    def _is_paused(self) -> bool:
        return self._observer.stored.pause() is not None

    def _check_containers_without_gpus(self) -> None:
        """Checks the containers that had no GPU within reach, which most listings skip."""
        containers, kernel = self._observer.containers, self._machine.kernel
        if containers.engine is not None:
            answers = kernel.check_access(
                [each for each in containers.by_id.values() if each.access == Access()]
            )
            if changed := [key for key, answer in answers.items() if answer != Access()]:
                containers.update(changed)
