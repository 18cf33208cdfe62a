"""What the leader asks of Docker, seen from a socket that answers as a manager."""

import io
import json
import math
import socketserver
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler

import pytest

from agent.cluster.records import WITHHELD_LABEL
from agent.cluster.swarm_watch import SwarmWatch
from agent.cluster.withholder import Withholder
from agent.cluster.withholding_records import NAME_PREFIX
from agent.model.snapshot import Membership, Snapshot
from agent.model.stored import Pause
from agent.observe.scan import Scan
from agent.part import NodeState
from agent.util import log
from agent.verify.assess import assess
from rig.scenes import ENGINE, KIND, config

MANAGER = Snapshot(
    "manager",
    KIND,
    engine=replace(ENGINE, manager=True, membership=Membership("own", is_manager=True)),
)


class Manager:
    def __init__(self, folder):
        self.socket = folder / "docker.sock"
        self.asked = []
        self.answers = {
            "version": {"ApiVersion": "1.45"},
            "own": {"ManagerStatus": {"Leader": True}},
            "services": [],
            "nodes": [],
        }

    def run_rounds(self, snapshot=MANAGER, **cluster):
        """Three of them. Returns what was logged."""
        lines, withholder = io.StringIO(), Withholder()
        log.configure(lines)
        settings = config(docker={"socket": str(self.socket)}, cluster=cluster)
        for _ in range(3):
            withholder._started_at = -math.inf  # as if it had rested
            withholder.update(NodeState(Scan(settings, snapshot), assess(snapshot, settings)), ())
        return [json.loads(line) for line in lines.getvalue().splitlines()]


@pytest.fixture
def manager(tmp_path):
    manager = Manager(tmp_path)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("?")[0].rpartition("/")[2]
            if name != "version":
                manager.asked.append(name)
            self.send_response(200 if name in manager.answers else 500)
            self.end_headers()
            self.wfile.write(json.dumps(manager.answers.get(name, {"message": "no"})).encode())

        def log_message(self, *_):
            pass

    with socketserver.UnixStreamServer(str(manager.socket), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield manager
        server.shutdown()


def test_with_the_key_off_there_is_one_look_for_leftovers(manager):
    assert (manager.run_rounds(withhold=False), manager.asked) == ([], ["services"])


@pytest.mark.parametrize(
    "snapshot",
    [replace(MANAGER, engine=ENGINE), replace(MANAGER, pause=Pause(1))],
    ids=["worker", "paused"],
)
def test_a_worker_or_a_paused_agent_asks_nothing(manager, snapshot):
    manager.run_rounds(snapshot)
    assert manager.asked == []


def test_a_follower_asks_only_whether_it_leads(manager):
    manager.answers["own"] = {"ManagerStatus": {}}
    assert manager.run_rounds() == []
    assert manager.asked == ["own"] * 3


def test_the_leader_of_a_healthy_swarm_lists_no_tasks(manager):
    assert manager.run_rounds() == []
    assert manager.asked == ["own", "services", "nodes"] * 3


def test_a_failure_is_logged_once_and_tried_again(manager):
    del manager.answers["nodes"]
    (entry,) = manager.run_rounds()
    assert (entry["event"], manager.asked.count("nodes")) == ("withholding_failed", 3)


def task(service, value):
    named = [{"NamedResourceSpec": {"Kind": KIND, "Value": value}}]
    fields = {"ID": service, "ServiceID": service, "NodeID": "n", "GenericResources": named}
    return fields | {"DesiredState": "running", "Status": {"State": "running"}, "Spec": {}}


@pytest.mark.parametrize(("value", "is_round_due"), [("GPU-a", True), ("GPU-b", False)])
def test_a_collision_does_not_wait_for_the_next_round(manager, value, is_round_due):
    spec = {"Name": f"{NAME_PREFIX}n-1", "Labels": {WITHHELD_LABEL: "n"}}
    manager.answers["services"] = [{"ID": "held", "Spec": spec, "Version": {"Index": 1}}]
    manager.answers["tasks"] = [task("held", "GPU-a"), task("job", value)]
    manager.answers["own"] = {"ManagerStatus": {}}
    withholder, settings = Withholder(), config(docker={"socket": str(manager.socket)})
    withholder._started_at, withholder._at_risk = math.inf, {"n"}  # as after a round
    withholder.update(NodeState(Scan(settings, MANAGER), assess(MANAGER, settings)), ())
    assert manager.asked == ["services", "tasks", *(["own"] if is_round_due else [])]


def test_the_watch_on_the_swarm_looks_sooner_while_gpu_tasks_change(manager):
    watch, settings = SwarmWatch(), config(docker={"socket": str(manager.socket)})

    def rest():
        watch._due_at = 0  # as if it had rested
        return watch.update(NodeState(Scan(settings, MANAGER), assess(MANAGER, settings)), ())

    manager.answers["tasks"] = []
    assert rest() == 15
    manager.answers["tasks"] = [task("job", "GPU-a")]
    assert rest() < 15
    assert rest() == 15
    manager.answers["own"] = {"ManagerStatus": {}}
    assert rest() == 5
