"""The containers of one episode: starting them, planting drift in them, and ending them."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import docker
import requests
from docker import types

from benchmarks import api
from benchmarks.soak.stage import EXTRA_GPUS, Stage
from benchmarks.soak.truth import GRACE, Drift, Subject
from benchmarks.usage import GONE
from tests.rig.engine import KIND
from tests.rig.process import CommandError
from tests.rig.toolkit import SWARM_RESOURCE

T = TypeVar("T")
_EXITING = 0x4
_BY_SIGKILL = 137
_ENDED = ("complete", "failed", "rejected", "shutdown", "orphaned")
_REMOVED = {"Running": False, "Paused": False, "ExitCode": None}
_numbers = itertools.count(1)


class CutShortError(Exception):
    """A container of the episode has ended, as all do when dockerd restarts."""


class Cast:
    """A context manager, for one thread."""

    def __init__(self, stage: Stage, role: str) -> None:
        self.stage = stage
        self.api = api.connect(stage.node, stage.patience)
        self._role = role
        self._subjects: list[Subject] = []
        self._services: list[str] = []

    def __enter__(self) -> "Cast":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        with contextlib.closing(self.api):
            for subject in reversed(self._subjects):
                self.end(subject)
            for service in self._services:
                self._call(self.api.remove_service, service, done_if=404)
        return isinstance(error, CutShortError)

    def tasks(
        self, count: int = 1, extra: str = "", reserves: bool = True, **spec: Any
    ) -> list[Subject]:
        """Starts a service. Its tasks can also reach `extra`, which is a GPU or "all"."""
        name, since = f"{self._role}-{next(_numbers)}", time.monotonic()
        env = spec.pop("env", {}) | ({EXTRA_GPUS: extra} if extra else {})
        # Named by its id, the image is not pulled.
        image = self._call(self.api.inspect_image, "plain")["Id"]
        template = types.TaskTemplate(
            types.ContainerSpec(image, env=env, stop_grace_period=10**9, **spec),
            resources=types.Resources(generic_resources={KIND: 1}) if reserves else None,
            restart_policy=types.RestartPolicy("none"),
        )
        mode = types.ServiceMode("replicated", count)
        self._services.append(name)
        self._call(self.api.create_service, template, name, mode=mode, done_if=409)
        if not self.stage.wait(lambda: self._have_left_the_start(name, count), pause=0.1):
            raise TimeoutError(f"Swarm did not start {name}")
        of_service = {"label": f"com.docker.swarm.service.name={name}"}
        rows = self._call(self.api.containers, all=True, filters=of_service)
        started = (row["Id"] for row in rows if row["State"] != "created")
        subjects = list(filter(None, (self._enrol(each, since) for each in started)))
        for subject in subjects if extra and reserves else ():
            beyond = set(self.stage.gpus if extra == "all" else [extra]) - subject.assigned
            self.plant(subject, "over-exposed", beyond, since)
        if len(subjects) < count:
            raise CutShortError
        return subjects

    def container(self, gpus: Iterable[str] = (), **options: Any) -> Subject:
        """One outside Swarm, with Swarm's variable set by hand."""
        name, since = f"{self._role}-{next(_numbers)}", time.monotonic()
        env = {SWARM_RESOURCE: ",".join(gpus)} if gpus else {}
        create = self.api.create_container
        options["host_config"] = self.api.create_host_config(network_mode="host")
        self._call(create, "plain", name=name, environment=env, done_if=409, **options)
        self._call(self.api.start, name)
        subject = self._enrol(name, since, is_task=False)
        assert subject, f"{name} has been removed"
        return subject

    def plant(
        self, subject: Subject, code: str, gpus: Iterable[str], since: float | None = None
    ) -> Drift:
        """Comes before the act. It counts against the agent once `expect` has waited for it."""
        drift = Drift(code, frozenset(gpus), since or time.monotonic(), cut_short=True)
        subject.drifts.append(drift)
        return drift

    def was_found(self, subject: Subject, drift: Drift) -> bool:
        return self.stage.journal.has_opened(drift.code, subject.id)

    def compute(self, subject: Subject, gpus: Iterable[str], pid: int | None = None) -> None:
        self._need_alive(subject)
        if strays := set(gpus) - subject.assigned:
            self.plant(subject, "wrong-gpu" if subject.assigned else "unreserved-use", strays)
        with self.stage.driver() as driver:
            for gpu in gpus:
                driver.add_process(self.stage.gpus.index(gpu), pid or subject.pid)

    def stop_computing(self, pid: int) -> None:
        with self.stage.driver() as driver:
            driver.clear_processes(pid)

    def revoke(self, subject: Subject) -> None:
        self.plant(subject, "unreachable", subject.assigned)
        scope, rules = f"docker-{subject.id}.scope", ("DevicePolicy=closed", "DeviceAllow=")
        try:
            self.stage.node.run("systemctl", "set-property", "--runtime", scope, *rules)
        except CommandError:
            self._need_alive(subject)
            raise

    def pause(self, subject: Subject) -> None:
        self._while_alive(subject, self.api.pause)
        self._need_alive(subject)

    def unpause(self, subject: Subject) -> None:
        if self._state(subject)["Paused"]:
            self._while_alive(subject, self.api.unpause)

    def condemn(self, subject: Subject) -> None:
        """Comes before the drift that the agent may kill it for."""
        subject.may_be_killed_from = time.monotonic() + GRACE

    def expect(self, subject: Subject) -> None:
        """Waits until the agent has logged every drift planted in it."""

        def unseen() -> list[Drift]:
            return [drift for drift in subject.drifts if not self.was_found(subject, drift)]

        self.stage.wait(lambda: not unseen() or not self.is_alive(subject))
        if unseen():
            self._need_alive(subject)
        for drift in subject.drifts:
            drift.cut_short = False

    def expect_kill(self, subject: Subject) -> None:
        truth = self.stage.truth

        def is_excused() -> bool:
            spoilt = any(window.spoils_kills for window in truth.windows_during(subject))
            return spoilt or bool(truth.rivals(subject))

        self.expect(subject)
        self.stage.wait(lambda: not self.is_alive(subject) or is_excused(), pause=0.1)
        subject.must_be_killed = not is_excused()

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
            stat = (self.stage.root / f"proc/{subject.pid}/stat").read_text()
        except GONE:
            return False
        return not int(stat.rpartition(")")[2].split()[6]) & _EXITING

    def terminate(self, subject: Subject) -> None:
        """Repeats the signal, as a shell that has only just started ignores it."""

        def has_ended() -> bool:
            self._while_alive(subject, self.api.kill, "SIGTERM")
            return not self.is_alive(subject)

        if not self.stage.wait(has_ended, pause=0.05):
            raise TimeoutError(f"{subject.name} did not end")

    def end(self, subject: Subject) -> None:
        self._subjects.remove(subject)
        if not any(drift.stood_until > 0 for drift in subject.drifts):
            self.note_standing(subject)
        self.terminate(subject)
        subject.until = time.monotonic()
        self.stop_computing(subject.pid)
        self.stage.wait(lambda: not self._state(subject)["Running"], pause=0.1)
        subject.got_sigkill = self._state(subject)["ExitCode"] == _BY_SIGKILL
        if not subject.is_task:
            self._call(self.api.remove_container, subject.id, done_if=404)

    def _have_left_the_start(self, service: str, count: int) -> bool:
        tasks = self._call(self.api.tasks, {"service": service})
        return sum(task["Status"]["State"] in ("running", *_ENDED) for task in tasks) >= count

    def _enrol(self, container: str, since: float, is_task: bool = True) -> Subject | None:
        details = self._inspect(container)
        if details is None:
            return None
        env = dict(entry.split("=", 1) for entry in details["Config"]["Env"] or ())
        assigned = frozenset(filter(None, env.get(SWARM_RESOURCE, "").split(",")))
        name, pid = details["Name"].lstrip("/").rsplit(".", 1)[0], details["State"]["Pid"]
        subject = Subject(details["Id"], name, pid, assigned, since, is_task)
        self.stage.truth.subjects[subject.id] = subject
        self._subjects.append(subject)
        return subject

    def _state(self, subject: Subject) -> dict[str, Any]:
        details = self._inspect(subject.id)
        return details["State"] if details else _REMOVED

    def _inspect(self, container: str) -> dict[str, Any] | None:
        """None once Swarm has removed it, as it does after a restart of dockerd."""
        return self._call(self.api.inspect_container, container, done_if=404)

    def _need_alive(self, subject: Subject) -> None:
        if not self.is_alive(subject):
            raise CutShortError

    def _while_alive(self, subject: Subject, method: Callable[..., object], *more: Any) -> None:
        self._call(lambda: self.is_alive(subject) and method(subject.id, *more))

    def _call(self, method: Callable[..., T], *arguments: Any, done_if: int = 0, **more: Any) -> T:
        """Outlasts a restart of dockerd. `done_if` is the status of a request that is moot."""
        deadline = time.monotonic() + self.stage.patience
        while True:
            try:
                return method(*arguments, **more)
            except (requests.RequestException, docker.errors.DockerException) as error:
                if getattr(error, "status_code", None) == done_if:
                    return None  # type: ignore[return-value]
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)
