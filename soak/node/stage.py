"""A node set up for the soak: a healthy toolkit, a swarm, a receiver, and the agent, armed."""

import contextlib
import json
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from rig import receiver
from rig.agent import CONFIG
from rig.driver import DEFAULT_DIRECTORY, Driver
from rig.meddler import Meddler
from rig.node import Node
from rig.product import COMMAND
from rig.toolkit import SWARM_RESOURCE
from soak.node import verdict
from soak.node.daemon_json import DaemonJson
from soak.node.post import ARMED, EXTRA_GPUS, Post
from soak.node.truth import Truth

STATE, RUN, SETTINGS, TEMPORARY = DISKS = (
    "/var/lib/swarm-gpu-agent",
    "/run/swarm-gpu-agent",
    "/etc/docker",
    "/run/agent-tmp",
)
_RECEIVER = {"url": "http://127.0.0.1:8000", "timeout": "1s", "retry_after": "100ms"}


class Stage(Post):
    def __init__(self, node: Node, patience: float) -> None:
        # The agent has a driver of its own, so that its garbage does not reach the toolkit.
        driver = Driver(node.driver.library.parent / "agent", node.driver.gpus)
        super().__init__(node, patience, Truth(), driver)
        self.gpus = [gpu.uuid for gpu in node.driver.gpus]
        self.spare = self.gpus[-1]  # Swarm is not offered it
        self.meddler = Meddler(node)
        self._deliveries = self.root / "run/deliveries"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._prepare_node()
        self.daemon_json = DaemonJson(
            self.root / self.node.daemon_json.lstrip("/"),
            lambda flaw: self.complain(verdict.BAD_FILE, flaw),
        )
        with contextlib.closing(self.daemon_json), self.watching(self.daemon_json.catch_up):
            self.start_receiver()
            self.start_agent()
            yield

    def start_agent(self) -> None:
        env = self.meddler.env | {
            "FAKE_NVML_SCENARIO": f"{DEFAULT_DIRECTORY}/agent/scenario",
            "TMPDIR": TEMPORARY,
        }
        self.launch_agent(COMMAND, "run", env=env)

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
        return {
            "gate": {"enabled": False},
            "gpus": {"lease": [self.spare]},
            "verify": {"interval": "200ms", "resync": "1s"},
            "respond": ARMED | {"replacement_timeout": "200ms"},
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
