"""Restart, rollback and restraint, on the simulated node. tests/node has them with real Docker."""

import io
import json
import os
from dataclasses import replace

import pytest

from agent.advertise import sync as action
from agent.advertise.advertiser import Advertiser
from agent.advertise.executor import Executor
from agent.advertise.rules.plan import plan_sync
from agent.advertise.steps import StepPrinter
from agent.demo.node import GPUS, SimulatedNode
from agent.host.docker import daemon_json
from agent.host.linux.files import backup_path
from agent.model.snapshot import NvmlReading
from agent.observe.observer import Observer
from agent.observe.scan import Scan
from agent.part import NodeState
from agent.util import log
from agent.util.errors import AgentError
from agent.verify.assess import assess
from rig.scenes import config

READING = NvmlReading(GPUS, complete=True)


class FragileNode(SimulatedNode):
    """Its dockerd does not start with GPUs in the file."""

    def restart(self, launch, last_check):
        last_check()
        self.restarts = getattr(self, "restarts", 0) + 1
        if "GPU-" in self.daemon_json.read_text():
            raise AgentError("docker.service did not start.", "See the journal.")


def parts(node, **sections):
    folder = node.daemon_json.parent
    paths = {"state": folder / "state", "run": folder / "run"}
    gate = {"enabled": False, "path": folder / "gate"} | sections.pop("gate", {})
    settings = config(paths=paths, gate=gate, **sections)
    return node.connect(settings, lambda: None), settings


def sync(node, reading=READING, restart=False, dry_run=False, **sections):
    """Returns the changes that it told of."""
    machine, settings = parts(node, **sections)
    facts = replace(action.scan(machine, settings), reading=reading)
    printer = StepPrinter(dry_run)
    Executor(machine, settings, printer, dry_run).carry_out(
        plan_sync(facts, settings, restart).steps
    )
    return printer.changes


def advertise(node, times=1, between=lambda: None, **sections):
    """Runs the daemon's side `times` over, and returns the events that it logged."""
    lines = io.StringIO()
    log.configure(lines)
    machine, settings = parts(node, **sections)
    advertiser = Advertiser(lambda *_: machine, on_change=lambda: None)
    advertiser.configure(settings)
    for _ in range(times):
        observer = Observer(machine, settings)
        snapshot = observer.scan_once()
        scan = Scan(settings, snapshot, reading=READING, daemon_json=observer.daemon_json)
        advertiser.update(NodeState(scan, assess(snapshot, settings)), ())
        between()
    return [json.loads(line)["event"] for line in lines.getvalue().splitlines()]


def test_a_rollback_never_undoes_what_people_changed(tmp_path):
    node = FragileNode(tmp_path)
    sync(node)
    edited = daemon_json.read(node.daemon_json).with_settings({"data-root": "/big"}).raw
    node.daemon_json.write_bytes(edited)
    with pytest.raises(AgentError, match=r"left as it is.*still DOWN"):
        sync(node, restart=True)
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
    node.engine = lambda last=None: engine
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
    sync(node)
    node.daemon_json.write_text("{}")
    sync(node)
    assert f"gpu={GPUS[0].uuid}" in node.daemon_json.read_text()


def test_an_idle_node_is_not_restarted_into_someone_elses_edit(tmp_path):
    node = SimulatedNode(tmp_path)
    node.daemon_json.write_text('{"storage-driver": "zfs"}')
    os.utime(node.daemon_json, (0, node.launch().started_at + 1))
    events = advertise(node, advertise={"restart_docker": "when-idle"})
    assert (events, node.engine().resources) == (["advertised", "advertise_failed"], ())


def test_after_two_writes_the_backup_is_still_the_file_that_ran(tmp_path):
    node = FragileNode(tmp_path)
    original = node.daemon_json.read_text()
    for reading in (NvmlReading(GPUS[:1], complete=True), READING):
        sync(node, reading)
    with pytest.raises(AgentError, match="running again"):
        sync(node, restart=True)
    assert node.daemon_json.read_text() == original


def test_a_rollback_keeps_the_gate_that_containers_already_use(tmp_path):
    node = FragileNode(tmp_path)
    sync(node, gate={"enabled": True})
    with pytest.raises(AgentError, match="running again"):
        sync(node, restart=True, gate={"enabled": True})
    settings = daemon_json.read(node.daemon_json).settings
    assert settings["default-runtime"] == "swarm-gpu-gate"
    assert set(settings["runtimes"]) == {"nvidia", "swarm-gpu-gate"}


@pytest.mark.parametrize("restart", [False, True])
def test_a_dry_run_tells_of_the_very_changes_that_a_real_one_makes(tmp_path, restart):
    node = SimulatedNode(tmp_path)
    rehearsed = sync(node, restart=restart, dry_run=True, gate={"enabled": True})
    assert list(tmp_path.iterdir()) == [node.daemon_json]
    assert sync(node, restart=restart, gate={"enabled": True}) == rehearsed
    assert rehearsed[-1] == ("restart dockerd" if restart else "reload dockerd")


def test_a_damaged_backup_does_not_hide_that_dockerd_is_down(tmp_path):
    node = FragileNode(tmp_path)
    sync(node)
    backup_path(node.daemon_json).write_text("{")
    with pytest.raises(AgentError, match=r"no sound backup.*still DOWN"):
        sync(node, restart=True)


def test_nor_does_a_file_that_is_held_open(tmp_path):
    node = FragileNode(tmp_path)
    sync(node)
    with (
        node.daemon_json.open("a"),
        pytest.raises(AgentError, match=r"not be restored \(Another program.*still DOWN"),
    ):
        sync(node, restart=True)
    assert node.restarts == 2


def test_a_task_that_starts_at_the_last_moment_calls_the_restart_off(tmp_path):
    class SlowNode(SimulatedNode):
        def restart(self, launch, last_check):
            self.start_task("late.1", GPUS[0].uuid)
            super().restart(launch, last_check)

    node = SlowNode(tmp_path)
    events = advertise(node, advertise={"restart_docker": "when-idle"})
    assert (events, node.engine().resources) == (["advertised"], ())


def test_a_command_whose_restart_is_called_off_fails(tmp_path):
    node = SimulatedNode(tmp_path)
    machine, settings = parts(node)
    plan = plan_sync(action.scan(machine, settings), settings, True, only_if_idle=True)
    node.start_task("late.1", GPUS[0].uuid)
    with pytest.raises(AgentError, match="no longer idle"):
        Executor(machine, settings, StepPrinter(False)).carry_out(plan.steps)
    assert node.engine().resources == ()
