"""The real loop, on the demo's simulated node."""

import io
import json
import threading
from concurrent.futures import Future
from dataclasses import replace

from agent.config.reader import parse_config
from agent.daemon.main import Daemon
from agent.daemon.wakeups import Wake
from agent.demo.node import GPUS, SimulatedNode
from agent.util import log
from rig.wait import wait_for


class Running:
    def __init__(self, folder):
        self.node = SimulatedNode(folder)
        self.sections = {
            "advertise": {"write": False},
            "verify": {"interval": "50ms", "resync": "1h"},
            "gate": {"path": folder / "gate"},
            "metrics": {"listen": None},
            "paths": {"state": folder / "state", "run": folder / "run"},
        }
        self._lines = io.StringIO()
        self._thread = None

    def start(self, await_scan=True, **sections):
        self.sections |= sections
        log.configure(self._lines)
        self.daemon = Daemon(self.config, self.config(), self.node.connect)
        self._thread = threading.Thread(target=self.daemon.run)
        self._thread.start()
        if await_scan:
            wait_for(lambda: self.daemon.state, "the first scan")

    def stop(self):
        if self._thread is not None:
            self.daemon.inbox.post(Wake.STOP)
            self._thread.join()

    def config(self):
        return parse_config(json.dumps(self.sections, default=str), "config.yaml")

    def pile_up(self):
        """Both compute on GPU 0, under the node's toolkit 1.18.1."""
        for number, gpu in enumerate(GPUS, start=1):
            self.node.start_task(f"train.{number}", gpu.uuid)

    def drift(self):
        """train.2 is on the wrong GPU, and a replacement would not be."""
        self.pile_up()
        self.node.toolkit = replace(self.node.toolkit, version="1.19.0")

    def ask(self):
        """What the loop answers to `status`."""
        order = Future()
        self.daemon.scanner.status.submit(order)
        return order.result(timeout=10)

    def logged(self, event, **keys):
        entries = map(json.loads, self._lines.getvalue().split("\n")[:-1])
        return [entry for entry in entries if (keys | {"event": event}).items() <= entry.items()]

    def wait_for(self, event, **keys):
        return wait_for(lambda: self.logged(event, **keys), f"{event} {keys}")[0]
