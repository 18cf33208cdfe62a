"""The swarm: three managers and a worker, on which nothing was run but `install`."""

import contextlib
import io
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

import docker
import requests

from rig import api
from rig.boot import boot_node
from rig.node import Node
from rig.queue import Queue, protected_swarm
from rig.stock import MEMBER
from soak import host
from soak.plan import Plan
from soak.swarm import verdict
from soak.swarm.truth import Span, Truth

T = TypeVar("T")
DOCKER_ERRORS = (requests.RequestException, docker.errors.DockerException)
GPUS = 8  # on each node
_TIMEOUT = 10


@contextlib.contextmanager
def set_up(plan: Plan) -> Iterator["Stage"]:
    with contextlib.ExitStack() as stack:

        def boot(gpus: object) -> Node:
            node = stack.enter_context(boot_node(gpus))
            host.confine(node)
            return node

        with contextlib.redirect_stdout(io.StringIO()):  # what `install` prints
            queue = protected_swarm(boot, managers=[GPUS] * 3, workers=[GPUS])
        yield Stage(queue, plan)


class Stage:
    def __init__(self, queue: Queue, plan: Plan) -> None:
        self.plan = plan
        self.truth = Truth()
        self.nodes: list[Node] = queue.nodes
        self.managers: list[Node] = queue.cluster.managers
        self.away: Node | None = None  # a manager that would only keep its clients waiting
        self.node_ids = {node: queue.cluster.node_id(node) for node in self.nodes}
        self.unafflicted: SimpleQueue[Node] = SimpleQueue()  # no GPU of theirs is out
        for node in self.nodes:
            self.unafflicted.put(node)
        self.is_winding_down = self.is_over = False
        self.image = self._share_image()
        for node in self.managers:
            node.run("sh", "-c", f"id {MEMBER} || useradd --groups=docker {MEMBER}")

    def ask(self, call: Callable[[docker.APIClient], T], done_if: int = 0) -> T | None:
        """Tries one manager after another. `done_if` is the status of a request that is moot."""
        deadline = time.monotonic() + 2 * self.plan.patience
        while True:
            try:
                with contextlib.closing(api.connect(self.any_manager(), _TIMEOUT)) as client:
                    return call(client)
            except DOCKER_ERRORS as error:
                if getattr(error, "status_code", None) == done_if:
                    return None
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.5)

    def gpu(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Runs `docker gpu` on a manager, as a member of the docker group."""
        command = ("runuser", f"--user={MEMBER}", "--", "docker", "gpu", *words)
        return self.any_manager().run(*command, check=False, timeout=2 * self.plan.patience)

    def any_manager(self) -> Node:
        return random.choice([each for each in self.managers if each is not self.away])

    def records(self) -> dict[Node, dict[str, Any]]:
        """Swarm's record of each node."""
        listed = {each["ID"]: each for each in self.ask(lambda client: client.nodes())}
        return {node: listed[key] for node, key in self.node_ids.items()}

    def leader(self) -> Node | None:
        records = self.records().items()
        return next((n for n, each in records if each.get("ManagerStatus", {}).get("Leader")), None)

    def wait(self, condition: Callable[[], object], patience: float, pause: float = 0.1) -> bool:
        deadline = time.monotonic() + patience
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(pause)
        return True

    def demand(self, condition: Callable[[], object], what: str) -> None:
        """`what` completes "waiting for ..."."""
        if not self.wait(condition, 2 * self.plan.patience, pause=1):
            self.complain(verdict.NO_RECOVERY, f"Gave up waiting for {what}.")

    def rest(self, seconds: float) -> None:
        """Lets time pass, but none once the run winds down."""
        self.wait(lambda: self.is_winding_down, self.plan.scaled(seconds))

    def complain(self, check: str, text: str) -> None:
        self.truth.complaints.append((check, text))

    @contextlib.contextmanager
    def span(self, what: str, node: Node, gpu: int | None = None) -> Iterator[None]:
        span = Span(what, node.name, time.time(), gpu=gpu)
        self.truth.spans.append(span)
        try:
            yield
        finally:
            span.until = time.time()

    def _share_image(self) -> str:
        """Gives all nodes one image, and returns its id. Named by that, it is never pulled."""
        first, *others = clients = [api.connect(node) for node in self.nodes]
        archive, image = b"".join(first.get_image("cuda")), first.inspect_image("cuda")["Id"]
        for client in others:
            list(client.load_image(archive))
        for client in clients:
            client.close()
        return image
