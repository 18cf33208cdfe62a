"""The loop's side of `status`: a document in which all evidence is newer than the question."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any

from agent.config.schema import Config
from agent.daemon.nvml_watch import NvmlWatch
from agent.host.machine import Machine
from agent.model.activity import Activity
from agent.model.assessment import Assessment
from agent.model.snapshot import Access
from agent.observe.observer import Observer
from agent.status.describe import as_of_now, describe
from agent.status.server import ScanRequest
from agent.util.errors import ConfigError
from agent.util.log import log


class FreshLook:
    """Spread over turns of the loop, which thus never waits for NVML on a client's behalf."""

    def __init__(
        self,
        machine: Machine,
        observer: Observer,
        nvml: NvmlWatch,
        load_config: Callable[[], Config],
        wake: Callable[[], None],
    ) -> None:
        self._machine = machine
        self._observer = observer
        self._nvml = nvml
        self._load_config = load_config
        self._wake = wake
        self._waiting: deque[ScanRequest] = deque(
            maxlen=1
        )  # the desk has given up on any before it
        self._order: ScanRequest | None = None
        self._readings = 0  # since that order was taken up

    def submit(self, order: ScanRequest) -> None:
        """From any thread."""
        self._waiting.append(order)
        self._wake()

    def observe(self, answered: bool) -> None:
        """Before the node is judged. `answered`: NVML has, in this turn."""
        if self._order is not None:
            if answered:
                self._readings += 1
        elif self._waiting and not self._machine.nvml.is_asked:  # that answer would be too old
            self._order, self._readings = self._waiting.pop(), 0
            if not self._observer.stored.pause():  # the gate needs a reading, whatever the config
                self._nvml.renew_soon()
                self._nvml.request()
                self._observer.resync()
                self._check_bystanders()

    def conclude(self, assessment: Assessment, activity: Activity) -> None:
        """After it is judged."""
        if self._order is None:
            return
        untraced = set(self._observer.reading.pids).difference(assessment.snapshot.use_known)
        is_unread = self._readings == 0 or (self._readings == 1 and untraced)
        if is_unread and not self._observer.stored.pause():
            self._nvml.request()  # a second reading tells a hidden process from one that ended
            return
        if obstacle := self._obstacle():
            self._order.set_result({"declined": obstacle})
        else:
            self._order.set_result(self._reply(assessment, activity))
        self._order = None
        if self._waiting:
            self._wake()

    def _obstacle(self) -> str:
        if self._observer.stored.pause():
            return "is paused"
        with contextlib.suppress(ConfigError):  # that is among the findings
            if dict(self._load_config()) != dict(self._observer.config):
                return "has yet to take up the changed config"
        return ""

    def _check_bystanders(self) -> None:
        """Most listings skip the containers that had no GPU within reach."""
        containers, kernel = self._observer.containers, self._machine.kernel
        if containers.engine is not None:
            answers = kernel.check_access(
                [each for each in containers.by_id.values() if each.access == Access()]
            )
            if changed := [key for key, answer in answers.items() if answer != Access()]:
                containers.update(changed)

    def _reply(self, assessment: Assessment, activity: Activity) -> dict[str, Any]:
        try:
            return {"status": describe(as_of_now(assessment), activity, self._observer.config)}
        except Exception:  # noqa: BLE001 - watching the node matters more than telling of it
            log.error("status_failed", exc_info=True)
            return {"declined": "failed to describe the node"}
