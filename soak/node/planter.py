"""Plants drift in running containers, and waits for what the agent must do about it."""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import docker
import requests

from rig.cpu_and_memory import GONE
from rig.process import CommandError
from soak.node.post import Post
from soak.node.truth import GRACE, Drift, Subject

T = TypeVar("T")
DOCKER_ERRORS = (requests.RequestException, docker.errors.DockerException)
_EXITING = 0x4


class CutShortError(Exception):
    """A container of the episode has ended, as all do when dockerd restarts."""


class Planter:
    def __init__(self, post: Post) -> None:
        self._post = post

    def plant(
        self, subject: Subject, code: str, gpus: Iterable[str], since: float | None = None
    ) -> Drift:
        """Comes before the act. It counts against the agent once `expect` has waited for it."""
        drift = Drift(code, frozenset(gpus), since or time.monotonic(), cut_short=True)
        subject.drifts.append(drift)
        return drift

    def was_found(self, subject: Subject, drift: Drift) -> bool:
        return self._post.journal.has_opened(drift.code, subject.id)

    def compute(self, subject: Subject, gpus: Iterable[str], pid: int | None = None) -> None:
        self._need_alive(subject)
        if strays := set(gpus) - subject.assigned:
            self.plant(subject, "wrong-gpu" if subject.assigned else "unreserved-use", strays)
        for gpu in gpus:
            self._post.list_process(gpu, pid or subject.pid)

    def stop_computing(self, pid: int) -> None:
        with self._post.driver() as driver:
            driver.clear_processes(pid)

    def revoke(self, subject: Subject) -> None:
        self.plant(subject, "unreachable", subject.assigned)
        scope, rules = f"docker-{subject.id}.scope", ("DevicePolicy=closed", "DeviceAllow=")
        try:
            self._post.node.run("systemctl", "set-property", "--runtime", scope, *rules)
        except CommandError:
            self._need_alive(subject)
            raise

    def condemn(self, subject: Subject) -> None:
        """Comes before the drift that the agent may kill it for."""
        subject.may_be_killed_from = time.monotonic() + GRACE

    def expect(self, subject: Subject) -> None:
        """Waits until the agent has logged every drift planted in it."""

        def unseen() -> list[Drift]:
            return [drift for drift in subject.drifts if not self.was_found(subject, drift)]

        self._post.wait(lambda: not unseen() or not self.is_alive(subject))
        if unseen():
            self._need_alive(subject)
        for drift in subject.drifts:
            drift.cut_short = False

    def expect_kill(self, subject: Subject) -> None:
        self.expect(subject)
        self._post.wait(lambda: not self.is_alive(subject) or self._may_live(subject), pause=0.1)
        subject.must_be_killed = not self._may_live(subject)

    def expect_mercy(self, subject: Subject) -> None:
        """Leaves the agent time to make the mistake."""
        self.expect(subject)
        time.sleep(2 * GRACE)

    def note_standing(self, subject: Subject) -> None:
        now = time.monotonic()
        for drift in subject.drifts if self.is_alive(subject) else ():
            drift.stood_until = now

    def is_alive(self, subject: Subject) -> bool:
        try:
            stat = (self._post.root / f"proc/{subject.pid}/stat").read_text()
        except GONE:
            return False
        return not int(stat.rpartition(")")[2].split()[6]) & _EXITING

    def _may_live(self, offender: Subject) -> bool:
        return any(window.spoils_kills for window in self._post.truth.windows_during(offender))

    def _need_alive(self, subject: Subject) -> None:
        if not self.is_alive(subject):
            raise CutShortError

    def _call(self, method: Callable[..., T], *arguments: Any, done_if: int = 0, **more: Any) -> T:
        """Outlasts a restart of dockerd. `done_if` is the status of a request that is moot."""
        deadline = time.monotonic() + self._post.patience
        while True:
            try:
                return method(*arguments, **more)
            except DOCKER_ERRORS as error:
                if getattr(error, "status_code", None) == done_if:
                    return None  # type: ignore[return-value]
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)
