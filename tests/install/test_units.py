from dataclasses import replace
from pathlib import Path

import pytest

from agent.config.reader import parse_config
from agent.config.schema import Config
from agent.host.installation import daemon_command_line, shipped
from agent.install.rules import units
from agent.install.rules.plan import InstallFacts, Unit, plan_install, starter_config
from agent.install.rules.units import Installed, Site
from agent.model.places import DAEMON_UNIT, SYNC_UNIT
from agent.model.plan import WriteConfig
from agent.model.setup import DockerdSetup, Toolkit
from agent.util.errors import AgentError
from rig.scenes import ENGINE, container, snapshot

USUAL = Site(units.USUAL_COMMAND, writes=("/etc/docker", "/usr/local/lib/swarm-gpu-agent"))


def render(unit=DAEMON_UNIT, **changes):
    return units.render(shipped(f"systemd/{unit}"), replace(USUAL, **changes))


@pytest.mark.parametrize(
    ("unit", "changes", "line"),
    [
        (DAEMON_UNIT, {}, "ExecStart=/usr/local/bin/swarm-gpu-agent run"),
        (DAEMON_UNIT, {}, "ReadWritePaths=-/usr/local"),
        (DAEMON_UNIT, {}, "PrivateTmp=yes"),
        (SYNC_UNIT, {"command": "/srv/my tools/100%/a"}, 'ExecStart="/srv/my tools/100%%/a" sync'),
        (
            SYNC_UNIT,
            {"command": "/a", "config_file": "/b.yaml"},
            "ExecStart=/a --config /b.yaml sync",
        ),
        (
            SYNC_UNIT,
            {"docker_unit": "snap.docker.dockerd.service"},
            "Before=snap.docker.dockerd.service",
        ),
        (
            SYNC_UNIT,
            {"writes": ("/home/a b", "/usr/libexec", "/usrx", "/usr/libexec")},
            'ReadWritePaths=-/usr/local "-/home/a b" -/usr/libexec',
        ),
        (DAEMON_UNIT, {"reads": ("/var/tmp/venv",)}, "PrivateTmp=no"),
        (DAEMON_UNIT, {"writes": ("/tmp",)}, "PrivateTmp=no"),
    ],
)
def test_units_follow_the_node(tmp_path, unit, changes, line):
    text = render(unit, **changes)
    assert line in text.splitlines()
    (tmp_path / DAEMON_UNIT).write_text(text)
    assert daemon_command_line(tmp_path)[0] == changes.get("command", units.USUAL_COMMAND)
    assert not units.was_edited(text)


@pytest.mark.parametrize("command", ["/a\nb", '/a"b', "/a\\b", "/$HOME/a"])
def test_a_path_that_systemd_would_misread_is_refused(command):
    with pytest.raises(AgentError, match="cannot be written in a systemd unit"):
        render(command=command)


NEW, OLD = render(), render(command="/old")
EDITED = NEW.replace("RestartSec=5", "RestartSec=9")


@pytest.mark.parametrize(
    ("on_disk", "loaded", "expected"),
    [
        pytest.param(None, None, False, id="first install"),
        pytest.param(NEW, NEW, False, id="unchanged"),
        pytest.param(f"# older words\n{NEW}", NEW, False, id="only a comment differs"),
        pytest.param(OLD, OLD, True, id="upgrade"),
        pytest.param(NEW, OLD, True, id="cut off before the reload"),
        pytest.param(EDITED, NEW, True, id="edited by hand"),
        pytest.param(None, NEW, False, id="uninstalled but still in memory"),
        pytest.param(None, OLD, True, id="an older one is still in memory"),
    ],
)
def test_systemd_reloads_only_for_settings_that_it_holds_wrong(on_disk, loaded, expected):
    assert units.needs_reload(Installed(on_disk, loaded and units.digest(loaded)), NEW) is expected


def test_an_edit_by_hand_is_noticed():
    assert units.was_edited(EDITED)
    assert units.was_edited(shipped(f"systemd/{DAEMON_UNIT}"))


JOB, WEB, ODD = container("train.1", [0]), container("web.1"), container("odd", reach=None)
HOOKED, UNREAD = container("hooked", reach=[1]), container("unread", reach=[2])
OUTSIDE_SPEC = {JOB.id: (), WEB.id: (), ODD.id: None, HOOKED.id: (2,), UNREAD.id: None}
LEGACY = {"toolkit": Toolkit("1.17.9")}
UNLISTED = "may take GPUs from running containers, which Docker did not list"


def driver(name):
    return {"engine": replace(ENGINE, cgroup_driver=name)}


@pytest.mark.parametrize(
    ("containers", "changes", "risk"),
    [
        ((JOB, WEB), {}, None),
        ((JOB, HOOKED), {}, "would take the GPUs from hooked"),
        ((JOB, HOOKED), {"toolkit": None}, "would take the GPUs from hooked"),
        ((HOOKED,), {"toolkit": Toolkit(None, installed=False)}, "would take the GPUs from hooked"),
        ((JOB, WEB), LEGACY, "would take the GPUs from train.1"),
        ((WEB,), LEGACY, None),
        ((ODD, UNREAD), {}, "may take the GPUs from odd and unread"),
        ((ODD, HOOKED), {}, "would take the GPUs from hooked, and may take the GPUs from odd"),
        ((replace(ODD, state="stopping"),), {}, None),
        ((JOB, HOOKED, ODD), LEGACY | driver("cgroupfs"), None),
        ((JOB, HOOKED), driver(None), "may take the GPUs from hooked"),
        ((HOOKED,), {"toolkit": Toolkit("1.19.0", no_cgroups=True, in_user_namespace=True)}, None),
        (None, {"engine": None}, UNLISTED),
        (None, {"engine": None, "dockerd": DockerdSetup(default_cgroup_driver="cgroupfs")}, None),
    ],
)
def test_the_risk_of_a_reload(containers, changes, risk):
    node = snapshot(containers=containers, **driver("systemd") | changes)
    assert units.reload_risk(node, OUTSIDE_SPEC) == risk


def test_the_starter_config_sets_nothing_and_takes_one_uncommented_line():
    starter = starter_config(shipped("config.example.yaml"))
    assert parse_config(starter, "starter") == Config()
    live = [line.partition("#")[0].strip() for line in starter.splitlines()]
    assert all(line.endswith(":") for line in live if line)
    assert parse_config(starter.replace("# wait: 2m", "wait: 5s"), "f").gate.wait == 5


def test_a_refused_upgrade_still_leaves_a_watcher_a_watcher():
    unit = Unit(DAEMON_UNIT, NEW, Installed(OLD, units.digest(OLD)), "enabled")
    edit = WriteConfig(Path("/config.yaml"), b"", "gate: {enabled: false}")
    facts = InstallFacts(USUAL, (unit,), edit, "", daemon_runs=True, daemon_is_current=False)
    (first, refusal), after = plan_install(facts, "would take the GPUs from train.1")
    assert (first, "Nothing else was changed" in refusal.cause, after) == (edit, True, [])
