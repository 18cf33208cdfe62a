"""A node set up for the soak: a healthy toolkit, a swarm, a receiver, and the agent, armed."""

import contextlib
import json
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.soak import verdict
from benchmarks.soak.daemon_json import DaemonJson
from benchmarks.soak.journal import Journal
from benchmarks.soak.truth import GRACE, Truth
from tests.rig import receiver
from tests.rig.agent import CONFIG
from tests.rig.driver import DEFAULT_DIRECTORY, Driver
from tests.rig.meddler import Meddler
from tests.rig.node import Node
from tests.rig.product import COMMAND
from tests.rig.toolkit import SWARM_RESOURCE

STATE, RUN, SETTINGS, TEMPORARY = DISKS = (
    "/var/lib/swarm-gpu-agent",
    "/run/swarm-gpu-agent",
    "/etc/docker",
    "/run/agent-tmp",
)
# The toolkit adds the GPUs in this variable: a cause of drift that the agent does not know.
EXTRA_GPUS = "EXTRA_GPUS"
_RECEIVER = {"url": "http://127.0.0.1:8000", "timeout": "1s", "retry_after": "100ms"}
_POLL = 0.02


class Stage:
    def __init__(self, node: Node, patience: float) -> None:
        self.node = node
        self.patience = patience
        self.truth = Truth()
        self.gpus = [gpu.uuid for gpu in node.driver.gpus]
        self.spare = self.gpus[-1]  # Swarm is not offered it
        self.root = Path(f"/proc/{node.init_pid}/root")
        self.meddler = Meddler(node)
        self.log_file = self.root / "run/agent.log"
        self._deliveries = self.root / "run/deliveries"
        # The agent has a driver of its own, so that its garbage does not reach the toolkit.
        self._driver = Driver(node.driver.library.parent / "agent", node.driver.gpus)
        self._driver_lock = threading.Lock()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._prepare_node()
        self.log_file.touch()
        self.journal = Journal(self.log_file)
        self.daemon_json = DaemonJson(
            self.root / self.node.daemon_json.lstrip("/"),
            lambda flaw: self.complain(verdict.BAD_FILE, flaw),
        )
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(done,), daemon=True)
        watcher.start()
        try:
            self.start_receiver()
            self.start_agent()
            yield
        finally:
            done.set()
            watcher.join()
            self.journal.close()
            self.daemon_json.close()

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

    def demand(self, condition: Callable[[], object], what: str) -> None:
        """`what` completes "waiting for ..."."""
        if not self.wait(condition):
            self.complain(verdict.NO_RECOVERY, f"Gave up waiting for {what}.")

    @contextlib.contextmanager
    def driver(self) -> Iterator[Driver]:
        with self._driver_lock:
            yield self._driver

    def start_agent(self) -> None:
        env = self.meddler.env | {
            "FAKE_NVML_SCENARIO": f"{DEFAULT_DIRECTORY}/agent/scenario",
            "TMPDIR": TEMPORARY,
        }
        now = time.monotonic()
        with self.log_file.open("a") as log:
            self.agent = self.node.popen(COMMAND, "run", stderr=log, env=env)
        self.demand(lambda: self.journal.since(now, "ready"), "the agent to start")

    def reload_agent(self) -> None:
        now = time.monotonic()
        self.agent.send_signal(signal.SIGHUP)
        self.demand(lambda: self.journal.since(now, "config_reloaded"), "a reload")

    def start_receiver(self) -> None:
        script = Path(receiver.__file__).read_text()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.receiver = self.node.popen("python3", "-c", script, 8000, "/run/deliveries", **pipes)
        with self.receiver.stdout as output:
            assert output.readline(), "the receiver did not start"

    def was_delivered(self, container: str) -> bool:
        """To the webhook. Alertmanager's messages go to another path."""
        lines = self._deliveries.read_text().splitlines()
        return any(container in line for line in lines if line.startswith('["/",'))

    def forget_deliveries(self) -> None:
        self._deliveries.write_text("")

    def config(self) -> dict[str, object]:
        """Quick, and with budgets that never stand between the agent and a wrong kill."""
        budget = {"per_service": 1000, "per_node": 1000, "window": "10s"}
        return {
            "gpus": {"lease": [self.spare]},
            "verify": {"interval": "200ms", "resync": "1s"},
            "respond": {
                "action": "restart",
                "grace": GRACE,
                "replacement_timeout": "200ms",
                "budget": budget,
            },
            "alerts": {
                "webhooks": [_RECEIVER],
                "alertmanagers": [_RECEIVER],
                "group_wait": "200ms",
                "resolve_after": "500ms",
            },
            "docker": {"timeout": "2s"},
            "nvml": {"timeout": "2s", "open_timeout": "5s"},
        }

    def _prepare_node(self) -> None:
        node = self.node
        settings = node.read(node.daemon_json)
        for folder in DISKS:
            node.run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder)
        node.write(node.daemon_json, settings)
        node.write(CONFIG, json.dumps(self.config()))
        node.set_toolkit("1.19.0", swarm_resource=f"{SWARM_RESOURCE},{EXTRA_GPUS}")
        node.advertise(self.gpus[:-1])
        node.init_swarm()
        # Or Swarm would give up on a dockerd that is stopped for a while, and end its tasks.
        node.docker("swarm", "update", "--dispatcher-heartbeat=10m")

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(_POLL):
            self.journal.catch_up()
            self.daemon_json.catch_up()
        self.journal.catch_up()
        self.daemon_json.catch_up()
