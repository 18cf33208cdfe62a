"""What `cluster why` and `cluster place` print and exit with, for swarms that are written down."""

import json

import pytest
from click.testing import CliRunner

from agent.cli import scheduling
from agent.cli.configs import load_cluster_config
from agent.config.schema import Config
from agent.util.errors import ConfigError
from tests.cluster.swarms import NOW, holder, needs, node, running, service, swarm, waiting

TRAIN = service("train", needs(2))
RUNS = swarm(node("a"), TRAIN, running(TRAIN, "a", 0, 1))
HAS_ROOM = swarm(node("a"), TRAIN, waiting(TRAIN))


@pytest.fixture
def run(monkeypatch):
    """Each look at the swarm gets the next of `looks`, and then the last again."""
    monkeypatch.setattr("agent.cli.why._BETWEEN_READS", 0)
    monkeypatch.setattr("agent.cli.configs.find_config", lambda given: given)

    def run(line, *looks):
        name, *arguments = line.split()
        left = list(looks)

        def read_swarm(_settings):
            return left.pop(0) if len(left) > 1 else left[0]

        monkeypatch.setattr(f"agent.cli.{name}.read_swarm", read_swarm)
        return CliRunner().invoke(getattr(scheduling, name), arguments, catch_exceptions=False)

    return run


def test_why_prints_the_reason_the_figures_and_the_fix(run):
    scene = swarm(node("a"), *holder("web", "a", 0, 1, 2), TRAIN, waiting(TRAIN))
    result = run("why train", scene)
    assert (result.exit_code, result.stdout) == (
        1,
        "train: all-busy (1 task waiting, for 1m30s)\n"
        "A task needs 2 NVIDIA-GPU, and 1 of 4 is free. Held by web.1 (3).\n"
        "Fix: Wait for a task to end, or stop one.\n",
    )


def test_swarm_is_blamed_only_by_two_looks_in_a_row(run):
    assert run("why train", HAS_ROOM, RUNS).exit_code == 0
    assert json.loads(run("why train --json", HAS_ROOM).stdout)["reason"] == "leaked"
    result = run("why train", swarm(node("a"), TRAIN, waiting(TRAIN, created_at=NOW)))
    assert (result.exit_code, result.stdout.startswith("train: unknown")) == (3, True)


def test_a_host_name_stays_text(run):
    scene = swarm(node("a", hostname="[red]\x1b[2J"), TRAIN, waiting(TRAIN))
    for line in ("why train", "place train", "place --gpus=1"):
        printed = run(line, scene).stdout
        assert "[red]" in printed
        assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("line", "exit_code", "words"),
    [
        ("place --gpus=4", 0, "--json lists all 12 nodes."),
        (
            "place --gpus=4",
            0,
            "Best: --generic-resource NVIDIA-GPU=4 --constraint node.hostname==b",
        ),
        ("place --gpus=5", 1, "No node has room for 5 GPUs."),
        ("place --gpus=1 --model=L4", 3, "No node is known to have room for 1 GPU."),
        ("place train --apply", 0, "train is on the best node already."),
        ("place", 2, "Give a SERVICE, or --gpus N."),
        ("place train --gpus=1", 2, "own reservation decides"),
        ("place --gpus=1 --apply", 2, "need a SERVICE"),
        ("place --gpus=0", 2, "--gpus"),
        ("place --gpus=1 --min-memory=40", 2, "a size such as 40GiB"),
        ("place train --timeout=0", 2, "longer than 0s"),
    ],
)
def test_place(run, line, exit_code, words):
    result = run(line, swarm(*map(node, "abcdefghijklm"), TRAIN, running(TRAIN, "a", 0, 1)))
    assert result.exit_code == exit_code
    assert words in result.output


def test_a_dry_run_tells_of_a_refusal(run):
    scene = swarm(node("a"), service("train", replicas=2))
    assert "With --apply, would refuse: train has 2 replicas" in run("place train", scene).stdout
    assert "2 replicas" in json.loads(run("place train --json", scene).stdout)["refusal"]["cause"]


def test_a_missing_config_is_in_the_way_only_if_it_was_named(tmp_path, monkeypatch):
    missing = tmp_path / "config.yaml"
    monkeypatch.setattr("agent.cli.configs.find_config", lambda given: missing)
    assert load_cluster_config(None) == Config()
    with pytest.raises(ConfigError):
        load_cluster_config(missing)
