"""The containers of one episode: starting, pausing and ending them."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

from docker import types

from rig import api
from rig.engine import KIND
from rig.toolkit import SWARM_RESOURCE
from soak.node.planter import CutShortError, Planter
from soak.node.post import EXTRA_GPUS
from soak.node.stage import Stage
from soak.node.truth import BY_SIGKILL, Subject

_ENDED = ("complete", "failed", "rejected", "shutdown", "orphaned")
_REMOVED = {"Running": False, "Paused": False, "ExitCode": None}
_numbers = itertools.count(1)


class Cast(Planter):
    """A context manager, for one thread."""

    def __init__(self, stage: Stage, role: str) -> None:
        super().__init__(stage)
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
            # The agent spares a task that Swarm would not replace. The replacement never starts.
            restart_policy=types.RestartPolicy("on-failure", delay=86400 * 10**9),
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

    def pause(self, subject: Subject) -> None:
        self._while_alive(subject, self.api.pause)
        self._need_alive(subject)

    def unpause(self, subject: Subject) -> None:
        if self._state(subject)["Paused"]:
            self._while_alive(subject, self.api.unpause)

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
        subject.got_sigkill = self._state(subject)["ExitCode"] == BY_SIGKILL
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

    def _may_live(self, offender: Subject) -> bool:
        return super()._may_live(offender) or bool(self.stage.truth.rivals(offender))

    def _while_alive(self, subject: Subject, method: Callable[..., object], *more: Any) -> None:
        self._call(lambda: self.is_alive(subject) and method(subject.id, *more))
