"""What each scene keeps for a node: its agent's log, the truth about it, and a way to wait."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rig.driver import Driver
from rig.workloads import Workloads
from soak.node import verdict
from soak.node.journal import Journal
from soak.node.truth import GRACE, Truth

# The toolkit adds the GPUs in this variable: a cause of drift that the agent does not know.
EXTRA_GPUS = "EXTRA_GPUS"
# With budgets that never stand between the agent and a wrong kill.
ARMED = {
    "action": "restart",
    "grace": GRACE,
    "budget": {"per_service": 1000, "per_node": 1000, "window": "10s"},
}
_POLL = 0.02


class Post:
    def __init__(self, node: Workloads, patience: float, truth: Truth, driver: Driver) -> None:
        """`driver` is the one that the agent reads."""
        self.node = node
        self.patience = patience
        self.truth = truth
        self.root = Path(f"/proc/{node.init_pid}/root")
        self.log_file = self.root / "run/agent.log"
        self.log_file.touch()
        self.journal = Journal(self.log_file)
        self._driver = driver
        self._driver_lock = threading.Lock()

    def complain(self, check: str, text: str) -> None:
        windows = self.truth.windows
        self.truth.problems.append(
            (check, f"{text} (last fault: {windows[-1].fault})" if windows else text)
        )

    def wait(self, condition: Callable[[], object], pause: float = _POLL) -> bool:
        deadline = time.monotonic() + self.patience
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(pause)
        return True

    def demand(self, condition: Callable[[], object], what: str, pause: float = _POLL) -> None:
        """`what` completes "waiting for ..."."""
        if not self.wait(condition, pause):
            self.complain(verdict.NO_RECOVERY, f"Gave up waiting for {what}.")

    @contextlib.contextmanager
    def driver(self) -> Iterator[Driver]:
        with self._driver_lock:
            yield self._driver

    def list_process(self, uuid: str, pid: int) -> None:
        """Has NVML show the process on that GPU or MIG instance."""
        for index, gpu in enumerate(self.node.driver.gpus):
            instance = next((each for each in gpu.instances if each.uuid == uuid), None)
            if instance or gpu.uuid == uuid:
                with self.driver() as driver:
                    driver.add_process(index, pid, instance=instance)

    def launch_agent(self, *command: str, env: dict[str, str] | None = None) -> None:
        now = time.monotonic()
        with self.log_file.open("a") as log:
            self.agent = self.node.popen(*command, stderr=log, env=env)
        self.demand(lambda: self.journal.since(now, "ready"), "the agent to start")

    @contextlib.contextmanager
    def watching(self, *more: Callable[[], None]) -> Iterator[None]:
        """Reads the log all the while, and calls `more` as often."""
        done = threading.Event()

        def watch() -> None:
            is_last = False
            while not is_last:
                is_last = done.wait(_POLL)
                for catch_up in (self.journal.catch_up, *more):
                    catch_up()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            self.journal.close()
