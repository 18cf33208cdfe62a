import json
from pathlib import Path

import pytest

from agent.host import snapshot_file
from agent.status.snapshot import redacted
from agent.verify.assess import assess
from rig.scenes import PILE_UP, VARIABLE, A, config, container, snapshot

ROOT = Path(__file__).parents[2]
KEY = "node-generic-resources"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "daemon.json"


def entries(driver, kind="NVIDIA-GPU"):
    return [f"{kind}={gpu.uuid}" for gpu in driver.gpus]


@pytest.mark.parametrize("before", [None, "", " \n", "{}", f'{{"{KEY}": null}}'])
def test_sync_fills_a_missing_or_empty_file_once(agent, driver, file, before):
    if before is not None:
        file.write_text(before)
    assert agent("sync").returncode == 0
    assert json.loads(file.read_text()) == {KEY: entries(driver)}
    inode = file.stat().st_ino
    assert agent("sync").stdout.startswith("Up to date")
    assert file.stat().st_ino == inode


def test_dry_run_and_print_change_nothing(agent, driver, file):
    before = json.dumps({"log-opts": {"splunk-token": "hunter2"}, KEY: ["gpu=2"]})
    file.write_text(before)
    diff = agent("sync", "--dry-run").stdout.splitlines()
    assert {'-    "gpu=2"', f'+    "gpu={driver.gpus[1].uuid}"'} <= set(diff)
    assert "hunter2" not in "".join(diff)
    assert json.loads(agent("sync", "--print").stdout) == {KEY: entries(driver, "gpu")}
    assert file.read_text() == before
    assert {path.name for path in file.parent.iterdir()} == {"config.yaml", "daemon.json", "driver"}


def test_with_write_off_sync_only_compares(agent, driver, file):
    differs = agent("sync", advertise={"write": False})
    assert (differs.returncode, file.exists()) == (1, False)
    assert "sync --print" in differs.stdout
    file.write_text(agent("sync", "--print").stdout)
    assert agent("sync", advertise={"write": False}).returncode == 0


@pytest.mark.parametrize(
    "harm",
    [
        lambda driver: driver.fail("init", 9),
        lambda driver: driver.lose(1),
        lambda driver: driver.hang("handle", 1),
        lambda driver: driver.set_gpus([]),
    ],
    ids=["error", "lost", "hang", "none"],
)
def test_trouble_in_nvml_never_shrinks_the_list(agent, driver, file, harm):
    before = json.dumps({KEY: entries(driver)})
    file.write_text(before)
    harm(driver)
    for flags in ((), ("--print",)):
        result = agent("sync", *flags, nvml={"open_timeout": "1s"})
        assert (result.returncode, file.read_text()) == (3, before)
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n "a": 1\n "b": 2}', "line 3, column 2"),
        ('{"default-runtime": "nvidia"}', "would not start"),
        (f'{{"{KEY}": "gpu=2"}}', "not a list of strings"),
    ],
)
def test_a_bad_file_is_left_untouched(agent, driver, file, text, cause):
    file.write_text(text)
    result = agent("sync")
    assert (result.returncode, file.read_text()) == (1, text)
    assert cause in result.stderr


def test_status_says_what_it_cannot_see(agent, driver, tmp_path):
    (tmp_path / "daemon.json").write_text('{"node-generic-resources": ["NVIDIA-GPU=GPU-1"]}')
    driver.fail("init", 9)
    result = agent("status")
    assert result.returncode == 3
    for words in ("Docker is not running", "systemctl start docker", "modprobe nvidia"):
        assert words in " ".join(result.stdout.split())


def test_a_snapshot_is_judged_again_elsewhere(agent, tmp_path):
    saved = tmp_path / "node.json"
    saved.write_text(snapshot_file.dumps(snapshot(*PILE_UP), config()))
    assert snapshot_file.read(saved) == (snapshot(*PILE_UP), config())
    result = agent("status", "--json", "--from", saved)
    assert (result.returncode, json.loads(result.stdout)["findings"][0]["code"]) == (1, "wrong-gpu")
    saved.write_text(saved.read_text()[:-50])
    assert "not a whole snapshot" in agent("status", "--from", saved).stderr


def test_a_snapshot_keeps_only_what_the_rules_read():
    settings = config(verify={"exempt": [{"label": "team"}]})
    resources = {VARIABLE: A, "DOCKER_RESOURCE_TOKEN": "hunter2"}
    labels = {"auth": "hunter2", "team": "hunter2"}
    bare = redacted(snapshot(container("t.1", resources=resources, labels=labels)), settings)
    assert "hunter2" not in snapshot_file.dumps(bare, settings)
    (workload,) = assess(bare, settings).workloads
    assert (workload.assigned, workload.exempt) == ((A,), True)


def test_exit_codes_for_usage_and_config(agent):
    assert agent("config", "check").returncode == 0
    assert agent("status", "--jason").returncode == 2
    for command in (("config", "check"), ("status",), ("sync",), ("run",)):
        result = agent(*command, verfy={})
        assert (result.returncode, "Did you mean verify?" in result.stderr) == (78, True)
    assert json.loads(result.stderr)["event"] == "cannot_run"


def test_a_pid_that_cannot_be_seen_makes_its_gpu_unknown(agent, driver):
    driver.add_process(0, 2**22, linger=True)
    assert f"NVML lists PID {2**22}" in agent("status").stdout
    assert json.loads(agent("snapshot").stdout)["use_known"] == [driver.gpus[1].uuid]
