"""Orders services and jobs as a user would, and sees them out."""

import contextlib
import itertools
import json
import math
import time
from collections.abc import Callable, Iterator

import docker

from rig.engine import KIND
from rig.node import Node
from rig.queue import OUT
from soak.swarm import workload
from soak.swarm.stage import Stage
from soak.swarm.truth import BATCH, ENDED, JOB, SERVER, Order
from soak.swarm.witness import JOB_LABEL, Witness

_SECOND = 10**9
_ROUNDS_OF_PATIENCE = 5  # an order can be held up by several faults, one after another
_numbers = itertools.count(1)


class Client:
    def __init__(self, stage: Stage, witness: Witness) -> None:
        self.stage, self._witness = stage, witness

    @contextlib.contextmanager
    def service(
        self,
        role: str,
        kind: str,
        parts: int = 1,
        *,
        life: float,
        gpus: int = 1,
        stopping: float = 0,
        on: Node | None = None,
    ) -> Iterator[Order]:
        """Creates a service, and removes it afterwards."""
        with self._order(role, kind, parts, gpus) as order:
            reserved = {"DiscreteResourceSpec": {"Kind": KIND, "Value": gpus}}
            template = {
                "ContainerSpec": {
                    "Image": self.stage.image,
                    "Command": workload.command(order.name, life, stopping),
                    "Env": [f"{workload.PART}={{{{.Task.Slot}}}}"],
                    "Mounts": [{"Type": "bind", "Source": OUT, "Target": OUT}],
                    "StopGracePeriod": 30 * _SECOND,
                },
                "Resources": {"Reservations": {"GenericResources": [reserved]}},
                "RestartPolicy": {"Condition": "any" if kind == SERVER else "none"},
                "Placement": {"Constraints": [f"node.hostname=={on.name}"] if on else []},
                "Networks": [{"Target": "host"}],  # the cheapest to start
            }
            mode = {"Replicated": {"Replicas": parts}}
            if kind == BATCH:
                mode = {"ReplicatedJob": {"MaxConcurrent": parts, "TotalCompletions": parts}}

            def create(api: docker.APIClient) -> None:
                order.requests += 1
                api.create_service(template, order.name, mode=mode)

            self.stage.ask(create, done_if=409)
            yield order

    @contextlib.contextmanager
    def job(
        self, role: str, owner: str, parts: int, *, life: float, gpus: int, limit: float = math.inf
    ) -> Iterator[Order]:
        """Submits a job with `docker gpu run`, and removes its service afterwards."""
        with self._order(role, JOB, parts, gpus) as order:
            order.time_limit = limit
            flags = [f"--name={order.name}", f"--owner={owner}", f"--volume={OUT}:{OUT}"]
            flags += [f"--nodes={parts}", f"--gpus={gpus}"]
            flags += [f"--time={limit:.0f}s"] if limit < math.inf else []
            command = workload.command(order.name, life, stopping=1)
            order.requests = self._insist(
                ("run", "--detach", *flags, self.stage.image, *command),
                unless=lambda: order.name in self._witness.services,
            )
            yield order

    def cancel(self, order: Order) -> None:
        if not self._has_ended(order):
            order.stop_asked = time.time()
            self._insist(("cancel", order.name), unless=lambda: self._has_ended(order))

    def remove_leftovers(self) -> None:
        """In an election, a manager can say that a service is gone when it is not."""
        for name in self._witness.services:
            order = self.stage.truth.orders.get(name)
            if order and order.closed < self._witness.listed_at:
                self.stage.ask(lambda api, name=name: api.remove_service(name), done_if=404)

    def await_start(self, order: Order) -> None:
        def has_started() -> bool:
            states = [task.state for task in self._witness.tasks_of(order.name)]
            return "running" in states or (order.kind == JOB and self._has_ended(order))

        self._await(order, has_started)

    def await_end(self, order: Order) -> None:
        self._await(order, lambda: self._has_ended(order))

    def _has_ended(self, order: Order) -> bool:
        tasks = self._witness.tasks_of(order.name)
        if order.kind == JOB:
            service = self._witness.services.get(order.name)
            order.label = service["Spec"]["Labels"][JOB_LABEL] if service else ""
            record = json.loads(order.label)["job"] if service else {}
            order.ending = (record.get("ending") or {}).get("state", "")
            return record.get("phase") == "ended"
        slots = {task.slot for task in tasks}
        return len(slots) == order.parts and all(task.state in ENDED for task in tasks)

    def _await(self, order: Order, condition: Callable[[], bool]) -> None:
        patience = _ROUNDS_OF_PATIENCE * self.stage.plan.patience
        if not order.is_stuck and not self.stage.wait(condition, patience):
            why = self.stage.gpu("why", order.name)
            order.is_stuck, order.label = True, f"{order.label}\n{why.stdout}{why.stderr}"

    def _insist(self, words: tuple[str, ...], unless: Callable[[], bool]) -> int:
        """Counts the tries. A command can fail in an election, and have taken effect even so."""
        deadline, tries = time.monotonic() + 2 * self.stage.plan.patience, 1
        while (done := self.stage.gpu(*words)).returncode:
            tries += 1
            self._await_listing()
            if unless():
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"`docker gpu {words[0]}` kept failing: {done.stderr}")
        return tries

    def _await_listing(self) -> None:
        now = time.time()
        self.stage.wait(lambda: self._witness.listed_at > now, self.stage.plan.patience)

    @contextlib.contextmanager
    def _order(self, role: str, kind: str, parts: int, gpus: int) -> Iterator[Order]:
        order = Order(f"{role}-{next(_numbers)}", kind, parts, gpus, since=time.time())
        self.stage.truth.orders[order.name] = order
        try:
            yield order
        finally:
            # A frozen manager carries out a request when it wakes. The name must be taken then.
            if order.requests > 1:
                self._await(order, lambda: self.stage.away is None)
            if kind in (SERVER, BATCH):  # a finished replicated-job may have been started again
                order.stop_asked = time.time()
            self.stage.ask(lambda api: api.remove_service(order.name), done_if=404)
            order.closed = time.time()
