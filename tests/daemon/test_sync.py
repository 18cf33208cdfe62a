"""Restart, rollback and restraint, on the simulated node. tests/node has them with real Docker."""

import io
import json
import os
from dataclasses import replace

import pytest

from agent.actions.sync import Sync
from agent.daemon.advertiser import Advertiser
from agent.demo.node import GPUS, SimulatedNode
from agent.errors import AgentError
from agent.host import daemon_json
from agent.model.seen import NvmlReading
from agent.observe.observer import Observer
from agent.report import log
from tests.scenes import config

READING = NvmlReading(GPUS, complete=True)


class FragileNode(SimulatedNode):
    """Its dockerd does not start with GPUs in the file."""

    def restart(self, launch, last_check):
        self.restarts = getattr(self, "restarts", 0) + 1
        if "GPU-" in self.daemon_json.read_text():
            raise AgentError("docker.service did not start.", "See the journal.")


def parts(node, **sections):
    folder = node.daemon_json.parent
    paths = {"state": folder / "state", "run": folder / "run"}
    gate = {"path": folder / "gate"} | sections.pop("gate", {})
    settings = config(paths=paths, gate=gate, **sections)
    return node.connect(settings, lambda: None), settings


def advertise(node, times=1, between=lambda: None, **sections):
    """Runs the daemon's side `times` over, and returns the events that it logged."""
    lines = io.StringIO()
    log.configure(lines)
    machine, settings = parts(node, **sections)
    advertiser = Advertiser(machine, settings, lambda: None)
    for _ in range(times):
        observer = Observer(machine, settings)
        advertiser.consider(observer.look_once(), READING, observer.daemon_json)
        advertiser.finish()
        between()
    return [json.loads(line)["event"] for line in lines.getvalue().splitlines()]


def test_a_rollback_never_undoes_what_people_changed(tmp_path):
    node = FragileNode(tmp_path)
    sync = Sync(*parts(node))
    sync.write(sync.plan(READING))
    edited = daemon_json.read(node.daemon_json).with_settings({"data-root": "/big"}).raw
    node.daemon_json.write_bytes(edited)
    with pytest.raises(AgentError, match=r"left as it is.*still DOWN"):
        sync.restart(sync.plan(READING))
    assert node.daemon_json.read_bytes() == edited


def test_the_daemon_does_not_try_a_rejected_file_again(tmp_path):
    node = FragileNode(tmp_path)
    original = node.daemon_json.read_text()
    idle = {"advertise": {"restart_docker": "when-idle"}}
    assert advertise(node, **idle) == ["advertised", "docker_restarting", "advertise_failed"]
    assert advertise(node, times=3, **idle) == ["advertise_failed"]
    assert (node.daemon_json.read_text(), node.restarts) == (original, 2)


@pytest.mark.parametrize("obstacle", ["never", "container", "manager"])
def test_dockerd_is_restarted_only_when_idle(tmp_path, obstacle):
    node = SimulatedNode(tmp_path)
    if obstacle == "container":
        node.start_task("a.1", GPUS[0].uuid)
    engine = replace(node.engine(), manager=obstacle == "manager")
    node.engine = lambda: engine
    mode = "never" if obstacle == "never" else "when-idle"
    assert advertise(node, times=2, advertise={"restart_docker": mode}) == ["advertised"]


def test_the_daemon_yields_to_a_tool_that_keeps_reverting(tmp_path):
    node = SimulatedNode(tmp_path)
    original = node.daemon_json.read_text()
    events = advertise(node, times=8, between=lambda: node.daemon_json.write_text(original))
    assert events == ["advertised"] * 3 + ["advertise_stopped"]


def test_the_kind_survives_a_rewrite_by_another_tool(tmp_path):
    node = SimulatedNode(tmp_path)
    node.daemon_json.write_text('{"node-generic-resources": ["gpu=2"]}')
    sync = Sync(*parts(node))
    sync.write(sync.plan(READING))
    node.daemon_json.write_text("{}")
    assert sync.plan(READING).kind == "gpu"


def test_an_idle_node_is_not_restarted_into_someone_elses_edit(tmp_path):
    node = SimulatedNode(tmp_path)
    node.daemon_json.write_text('{"storage-driver": "zfs"}')
    os.utime(node.daemon_json, (0, node.launch().started_at + 1))
    events = advertise(node, advertise={"restart_docker": "when-idle"})
    assert (events, node.engine().resources) == (["advertised", "advertise_failed"], ())


def test_after_two_writes_the_backup_is_still_the_file_that_ran(tmp_path):
    node = FragileNode(tmp_path)
    original = node.daemon_json.read_text()
    sync = Sync(*parts(node))
    for reading in (NvmlReading(GPUS[:1], complete=True), READING):
        sync.write(sync.plan(reading))
    with pytest.raises(AgentError, match="running again"):
        sync.restart(sync.plan(READING))
    assert node.daemon_json.read_text() == original


def test_a_rollback_keeps_the_gate_that_containers_already_use(tmp_path):
    node = FragileNode(tmp_path)
    sync = Sync(*parts(node, gate={"enabled": True}))
    plan = sync.plan(READING)
    sync.write(plan)
    sync.reload(plan)
    with pytest.raises(AgentError, match="running again"):
        sync.restart(sync.plan(READING))
    settings = daemon_json.read(node.daemon_json).settings
    assert settings["default-runtime"] == "swarm-gpu-gate"
    assert set(settings["runtimes"]) == {"nvidia", "swarm-gpu-gate"}
