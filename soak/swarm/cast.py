"""The services and containers of one episode, on one node: ordering them, and seeing them out."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import docker

from rig.toolkit import SWARM_RESOURCE
from soak import verdict
from soak.planter import CutShortError, Planter
from soak.post import EXTRA_GPUS
from soak.swarm import jobs
from soak.swarm.site import Site
from soak.swarm.stage import Stage
from soak.swarm.truth import LEASED, Order, Run
from soak.swarm.witness import ORDER_LABEL
from soak.truth import Window

_SECOND = 10**9
_LOOK_EVERY = 3
_ENDED = ("complete", "failed", "rejected", "shutdown")
_WITHHELD_LABEL = "swarm-gpu-agent.withheld"
_numbers = itertools.count(1)


class Cast(Planter):
    """A context manager, for one thread."""

    def __init__(self, stage: Stage, site: Site, role: str) -> None:
        super().__init__(site)
        self.stage, self.site = stage, site
        self._role = role
        self._apis = {each: each.connect() for each in stage.sites}
        self._api = self._apis[site]
        self._orders: list[Order] = []

    def __enter__(self) -> "Cast":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        orders = list(self._orders)
        try:
            self.clear()
        finally:
            for api in self._apis.values():
                api.close()
        # The verdict weighs Docker's errors. With none, there is no telling what went wrong.
        return isinstance(error, CutShortError) and any(order.errors for order in orders)

    def order(
        self,
        count: int = 1,
        *,
        life: float | None = None,
        habit: str = "",
        command: list[str] | None = None,
        retries: int = 0,
        limits: dict[str, int] | None = None,
        **wishes: Any,
    ) -> Order:
        """Creates a service. `wishes` are fields of its order. By default a task has one try."""
        order = self._new_order(**wishes)
        # The agent spares a task that Swarm would not replace. This replacement never starts.
        retries_tomorrow = bool(order.extra)
        wanted = {"DiscreteResourceSpec": {"Kind": order.pool, "Value": order.size}}
        template = {
            "ContainerSpec": {
                # Named by its id, the image is not pulled.
                "Image": self._call(self._api.inspect_image, "cuda")["Id"],
                "Command": command or jobs.command(life, habit),
                "Env": _environment(order),
                "Labels": {ORDER_LABEL: order.name},
                "Mounts": [{"Type": "bind", "Source": jobs.FOLDER, "Target": jobs.FOLDER}],
                "StopGracePeriod": 3600 * _SECOND,
            },
            "Resources": {
                "Reservations": {"GenericResources": [] if order.pool == LEASED else [wanted]},
                "Limits": limits or {},
            },
            "RestartPolicy": {
                "Condition": "on-failure" if retries or retries_tomorrow else "none",
                "MaxAttempts": retries,
                "Delay": 86400 * _SECOND if retries_tomorrow else _SECOND // 10,
            },
            "Placement": {"Constraints": [f"node.hostname=={self.site.node.name}"]},
        }
        mode = {"Replicated": {"Replicas": count}}
        self._ask("create_service", template, order.name, mode=mode, done_if=409)
        return order

    def tasks(self, count: int = 1, **options: Any) -> list[Run]:
        return self.running(self.order(count, **options), count)

    def container(self, **wishes: Any) -> Order:
        """Starts one outside Swarm, with a lease."""
        order = self._new_order(pool=LEASED, is_task=False, **wishes)
        self._call(
            self._api.create_container,
            "cuda",
            jobs.command(None, ""),
            name=order.name,
            environment=_environment(order),
            labels={ORDER_LABEL: order.name},
            host_config=self._api.create_host_config(binds=[f"{jobs.FOLDER}:{jobs.FOLDER}"]),
            done_if=409,
        )
        try:
            self._api.start(order.name)
        except docker.errors.APIError as error:
            order.errors.append(str(error.explanation))
        return order

    def running(self, order: Order, count: int = 1) -> list[Run]:
        """Waits until that many have said what they reach, and the agent has booked them."""
        self._await(order, lambda: sum(run.has_reported for run in self.runs(order)) >= count)
        runs = self.runs(order)
        for run in (each for each in runs if not each.was_awaited):
            self._enrol(run)
        return runs

    def finished(self, order: Order, count: int) -> None:
        self._await(order, lambda: sum(r.exit_code is not None for r in self.runs(order)) >= count)

    def failed(self, order: Order, tries: int = 1) -> None:
        """Waits until Docker has given up on that many tries."""
        if not self.site.wait(lambda: len(self._errors(order)) >= tries, pause=0.3):
            raise TimeoutError(f"{order.name} did not fail")

    def runs(self, order: Order) -> list[Run]:
        return list(filter(None, map(self.site.truth.subjects.get, list(order.containers))))

    def is_queueing(self, order: Order) -> bool:
        statuses = (task["Status"] for task in self._ask("tasks", {"service": order.name}))
        return any("insufficient resources" in status.get("Err", "") for status in statuses)

    def bookings(self) -> int:
        """The tasks on this node, to the manager, which hears late of their end."""
        tasks = self._ask("tasks", {"node": self.site.node.name})
        return sum(task["Status"]["State"] not in _ENDED for task in tasks)

    def placeholders(self) -> list[str]:
        """The state of each of the swarm's, by the task that is to hold or wait."""
        services = {each["ID"] for each in self._ask("services", {"label": _WITHHELD_LABEL})}
        tasks = self._ask("tasks") if services else ()
        own = [task for task in tasks if task["ServiceID"] in services]
        holding = {
            t["ServiceID"] for t in own if t["DesiredState"] == t["Status"]["State"] == "ready"
        }
        waiting = {t["ServiceID"] for t in own if t["Status"]["State"] == "pending"}
        return ["holds" if s in holding else "waits" if s in waiting else "new" for s in services]

    def signal(self, run: Run, name: str) -> None:
        self._call(lambda: run.exit_code is None and self._kill(run, name))

    def end(self, run: Run) -> None:
        self.note_standing(run)
        self.site.wait(lambda: run.has_reported or run.exit_code is not None)  # it has its traps
        self.signal(run, jobs.FINISH)
        if not self.site.wait(lambda: run.exit_code is not None):
            raise TimeoutError(f"{run.name} did not end")

    def scale_to_zero(self, order: Order) -> None:
        """Swarm then tells its tasks to stop."""

        def scale() -> None:
            api, mode = self._apis[self.stage.manager_in_use], {"Replicated": {"Replicas": 0}}
            version = api.inspect_service(order.name)["Version"]["Index"]
            api.update_service(order.name, version, mode=mode, fetch_current_spec=True)

        self._call(scale)

    def clear(self) -> None:
        """Ends all that it has started, the newest first.

        The containers go first: a new leader forgets the tasks of a removed service, and would
        book their GPUs while they still ran.
        """
        orders, self._orders = self._orders, []
        for run in (run for order in reversed(orders) for run in self.runs(order)):
            self.end(run)
            self.stop_computing(run.pid)
        for order in orders:
            self._errors(order)
            order.until = time.monotonic()
            if order.is_task:
                self._ask("remove_service", order.name, done_if=404)
            else:
                self._call(self._api.remove_container, order.name, done_if=404)

    def excuse(self, name: str, key: str) -> Window:
        """From now until its end is set, the finding with that key is true."""
        window = Window(name, time.monotonic(), explains=frozenset([key]))
        self.site.truth.windows.append(window)
        return window

    def await_resolution(self, window: Window) -> None:
        (key,) = window.explains
        self.site.demand(lambda: key not in self.site.journal.open_findings(), f"the end of {key}")
        window.until = time.monotonic()

    def await_finding(self, window: Window) -> None:
        (key,) = window.explains
        if not self.site.wait(lambda: key in self.site.journal.open_findings()):
            self.site.complain(verdict.MISSED, key)

    def _new_order(self, **wishes: Any) -> Order:
        order = Order(f"{self._role}-{next(_numbers)}", since=time.monotonic(), **wishes)
        self.site.truth.orders[order.name] = order
        self._orders.append(order)
        return order

    def _await(self, order: Order, condition: Callable[[], bool]) -> None:
        """Events cost nothing to wait for, so the manager is asked only now and then."""
        next_look = time.monotonic() + _LOOK_EVERY

        def is_settled() -> bool:
            nonlocal next_look
            if condition() or time.monotonic() < next_look:
                return condition()
            next_look = time.monotonic() + _LOOK_EVERY
            return bool(self._errors(order))

        if not self.site.wait(is_settled):
            statuses = (task["Status"] for task in self._ask("tasks", {"service": order.name}))
            states = [status.get("Err") or status["State"] for status in statuses]
            raise TimeoutError(f"Swarm did not run {order.name}: {states}")
        if not condition():
            raise CutShortError

    def _enrol(self, run: Run) -> None:
        details = self._call(self._api.inspect_container, run.id)
        env = dict(entry.split("=", 1) for entry in details["Config"]["Env"])
        run.pid = details["State"]["Pid"]
        if SWARM_RESOURCE in env and not self.site.truth.by_count:
            run.swarms_pick = frozenset(env[SWARM_RESOURCE].split(","))
        journal = self.site.journal
        self.site.wait(lambda: journal.has_told("gpu_assigned", run.id) or not self.is_alive(run))
        self._need_alive(run)
        run.was_awaited = True

    def _errors(self, order: Order) -> list[str]:
        """Brings them up to date. The exit of a task that ran is judged by its code."""
        if order.is_task:
            statuses = (task["Status"] for task in self._ask("tasks", {"service": order.name}))
            errors = (s.get("Err", "") for s in statuses if s["State"] in ("failed", "rejected"))
            order.errors = [error for error in errors if "non-zero exit" not in error]
        return order.errors

    def _kill(self, run: Run, name: str) -> None:
        try:
            self._api.kill(run.id, name)
        except docker.errors.APIError as error:
            if error.status_code not in (404, 409):  # it has just ended
                raise

    def _ask(self, method: str, *arguments: Any, **more: Any) -> Any:
        """Of whichever manager takes the orders at each try."""

        def ask(**options: Any) -> Any:
            return getattr(self._apis[self.stage.manager_in_use], method)(*arguments, **options)

        return self._call(ask, **more)


def _environment(order: Order) -> list[str]:
    variables = {EXTRA_GPUS: ",".join(order.extra)}
    if order.pool == LEASED:
        variables |= {"GPU_LEASE": str(order.size), "GPU_LEASE_NAME": order.lease_name}
    return [f"{name}={value}" for name, value in variables.items() if value]
