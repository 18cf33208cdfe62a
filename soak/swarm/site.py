"""One node of the swarm, with the gate on and the agent armed."""

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

import docker

from rig.agent import CONFIG
from rig.driver import FakeGpu, make_gpus, split
from rig.old_node import OldNode
from rig.product import COMMAND
from rig.toolkit import SWARM_RESOURCE
from rig.workloads import Workloads
from soak import verdict
from soak.post import ARMED, EXTRA_GPUS, Post
from soak.swarm import jobs
from soak.swarm.truth import LEASED, MIG, WHOLE, Hold, Recorded, SiteTruth
from soak.swarm.witness import Witness, from_wall

# Room for two episodes, each with up to three whole GPUs, two instances and two leased GPUs.
SEATS, _WHOLE, _INSTANCES, _LEASED = 2, 6, 4, 4
_CARDS = _WHOLE + 1 + _LEASED + 1
_CGROUPS = "/sys/fs/cgroup"


def cards(number: int) -> list[FakeGpu]:
    """For that node of the swarm: whole ones, one in MIG mode, those to lease, and a spare."""
    gpus = make_gpus((number + 1) * _CARDS)[-_CARDS:]
    gpus = [FakeGpu(gpu.uuid, minor) for minor, gpu in enumerate(gpus)]
    gpus[_WHOLE] = split(gpus[_WHOLE], *["1g.10gb"] * _INSTANCES)
    return gpus


class Site(Post):
    """The old node advertises UUIDs, and the others counts."""

    truth: SiteTruth

    def __init__(self, name: str, node: Workloads, patience: float) -> None:
        uuids = [gpu.uuid for gpu in node.driver.gpus]
        pools = {
            WHOLE: frozenset(uuids[:_WHOLE]),
            MIG: frozenset(node.driver.gpus[_WHOLE].devices()),
            LEASED: frozenset(uuids[_WHOLE + 1 : -1]),
        }
        self.is_old = isinstance(node, OldNode)
        truth = SiteTruth(pools=pools, by_count=not self.is_old)
        super().__init__(node, patience, truth, node.driver)
        self.name = name
        self.spare = uuids[-1]  # nobody is given it
        self.recorded = Recorded()
        self._history_read_at = time.time()
        self._one_limit_at_a_time = threading.Lock()

    def connect(self, timeout: float | None = None) -> docker.APIClient:
        socket = f"unix://{self.root}/run/docker.sock"
        api = docker.APIClient(socket, "1.41", timeout or self.patience)  # the old node's version
        api.trust_env = False
        return api

    def prepare(self) -> None:
        node = self.node
        node.write(CONFIG, json.dumps(self._config()))
        node.path(jobs.FOLDER).mkdir()
        node.set_toolkit("1.19.0", swarm_resource=f"{SWARM_RESOURCE},{EXTRA_GPUS}")
        node.run(COMMAND, "sync", timeout=self.patience)
        node.restart_docker()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        folder = self.root / jobs.FOLDER.lstrip("/")
        witness = Witness(self.truth, folder, self.node.driver.devices())
        with witness.listening(self.connect()), self.watching(witness.catch_up):
            yield

    def start_agent(self) -> None:
        """On cgroup v2, the access check is under a job's limits. No node has v2's controllers.

        So the old node's agent is shown the hierarchy of `pids` in place of that of `devices`.
        """
        script = f'mount --bind {_CGROUPS}/pids {_CGROUPS}/devices && exec "$@"'
        prefix = ("unshare", "--mount", "sh", "-c", script, "sh") if self.is_old else ()
        self.launch_agent(*prefix, COMMAND, "run")

    @contextlib.contextmanager
    def checking_under(self, controller: str) -> Iterator[None]:
        """Meanwhile the old node's access check enters that controller's cgroups."""
        with self._one_limit_at_a_time:
            as_agent = ("nsenter", "--mount", f"--target={self.node.pid_of(self.agent)}")
            devices = f"{_CGROUPS}/devices"
            self.node.run(*as_agent, "mount", "--bind", f"{_CGROUPS}/{controller}", devices)
            try:
                yield
            finally:
                self.node.run(*as_agent, "umount", "--lazy", devices)

    def cgroup_figure(self, container: str, controller: str, name: str) -> int:
        file = f"{self.root}{_CGROUPS}/{controller}/docker/{container}/{controller}.{name}"
        with open(file) as text:
            return int(text.read().split()[-1])

    def new_dockerd_crash(self) -> str:
        """Returns the top of the trace of a crash since the last call, or "" if there was none."""
        script = (
            "journalctl --unit=docker.service --output=cat --cursor-file=/run/soak.cursor"
            " | grep -A24 -E '^(panic|fatal error):|level=(fatal|panic)|Main process exited'"
        )
        return self.node.run("sh", "-c", script, check=False).stdout.strip()

    def read_history(self) -> None:
        """Adds what is new. Call it at rest, so that no hold is in two readings."""
        since = datetime.fromtimestamp(self._history_read_at, timezone.utc).isoformat()
        told = len(self.journal.since(from_wall(self._history_read_at), "gpu_released"))
        history: dict[str, Any] = {}

        def is_written() -> bool:
            answer = self.node.run(COMMAND, "history", "--json", f"--since={since}")
            history.update(json.loads(answer.stdout))
            return sum(bool(hold["end"]) for hold in history["holds"]) >= told

        self.wait(lambda: is_written() or history["truncated"], pause=0.5)
        if history["truncated"]:
            self.complain(verdict.HARNESS, "The round was too long for one `history`.")
        self.recorded.holds += map(_hold, history["holds"])
        failures = (event for event in history["events"] if event["event"] == "start_failed")
        self.recorded.failed_starts += (event["container"] for event in failures)
        self._history_read_at = time.time()

    def _config(self) -> dict[str, object]:
        return {
            "gate": {"enabled": True},
            "advertise": {"values": "count" if self.truth.by_count else "uuids"},
            "gpus": {"lease": sorted(self.truth.pools[LEASED]), "exclude": [self.spare]},
            "mig": {"resource_kind": MIG},
            "verify": {"interval": "250ms", "resync": "1s"},
            "respond": ARMED | {"replacement_timeout": "3s"},
        }


def _hold(row: dict[str, Any]) -> Hold:
    def moment(text: str) -> float:
        return from_wall(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp())

    start, end = moment(row["start"]), moment(row["end"]) if row["end"] else None
    return Hold(row["container"], row["gpu"], row["service"], start, end, row["held_hours"] * 3600)
