"""The `cluster` commands as processes, with real agents' ports and a manager on paper."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from rich.cells import cell_len

from agent.model.activity import Account, Activity, GpuHold, GpuLoad, Holder, Seconds, Stretch
from agent.usage.database import path_of
from agent.usage.records import Batch, HistoryEntry, KnownGpu
from agent.usage.write import write
from rig import paper_manager as paper
from rig.agents import TOKEN, agent_at, free_port, write_token
from rig.forked import run_agent
from rig.scenes import UUIDS, A, B, config, container, id_of, judge
from rig.terminal import Terminal, on_host

ODD = "[red]\x1b[2J" + "長" * 40
HOUR = Seconds(3600, 3600, 1800)


class Scene:
    """Two agents that answer, one GPU node that does not, and a node with neither."""

    def __init__(self, folder, stack):
        self.folder, self.port = folder, free_port()
        self.token = write_token(folder / "token")
        self.configure(token_file=str(self.token))
        for number, (uuid, owner) in enumerate([(A, "ada"), (B, ODD)], start=1):
            stack.enter_context(self._agent(number, uuid, owner))
        self.nodes = [paper.node(f"gpu-{n}", f"127.0.0.{n}", UUIDS) for n in (1, 2, 3)]
        self.nodes.append(paper.node("web", "127.0.0.4"))
        train, big = paper.service("train", replicas=3), paper.service("big", gpus=4)
        self.tasks = [
            paper.task(train, n, self.nodes[n - 1], [A], id_of(f"train.{n}")) for n in (1, 2, 3)
        ]
        listed = self.nodes, [train, big], [*self.tasks, paper.task(big)]
        self.host = stack.enter_context(paper.manager_of(*listed))
        self.argv = [sys.executable, "-m", "agent", "--config", folder / "config.yaml", "cluster"]

    def configure(self, **cluster):
        settings = {"cluster": cluster | {"port": self.port}}
        settings["docker"] = {"socket": str(self.folder / "no.sock")}
        (self.folder / "config.yaml").write_text(json.dumps(settings))

    def run(self, *arguments, host=None):
        environment = os.environ | {"DOCKER_HOST": host or self.host}
        done = run_agent(*self.argv[3:], *arguments, env=environment)
        assert TOKEN not in done.stdout + done.stderr
        return done

    def _agent(self, number, uuid, owner):
        name, account = f"train.{number}", Account("ml", "train", owner)
        cluster = {"token_file": self.token, "port": self.port}
        settings = config(cluster=cluster, paths={"state": self.folder / name})
        now = time.time()
        start, end = now - 7200 * number, now - 7200 * number + 3600
        batch = Batch(
            entries=(HistoryEntry(end, "cordon", f"by {owner}", (uuid,)),),
            gpus=(KnownGpu(uuid, "0", uuid),),
            stretches=(Stretch(1, uuid, account, start, end, HOUR),),
            holds=(GpuHold(1, uuid, id_of(name), "", name, account, start, end, 0, HOUR, True),),
        )
        write(path_of(settings.paths), batch)
        load = {A: GpuLoad(memory_used_bytes=2**35, utilization=97)}
        activity = Activity(load, {id_of(name): Holder(account, 2**35, now - 7230, 630.0)})
        seen = judge(container(name, [0], labels={"owner": owner}), node=f"gpu-{number}")
        return agent_at(f"127.0.0.{number}", settings, seen, activity)


@pytest.fixture
def scene(tmp_path):
    with ExitStack() as stack:
        yield Scene(tmp_path, stack)


def lines(screen):
    assert max(map(cell_len, screen.splitlines())) <= 100
    assert "\x1b" not in screen
    return [" ".join(line.split()) for line in screen.splitlines()]


def test_status_shows_totals_gpus_findings_and_the_queue_in_that_order(scene):
    done = scene.run("status")
    shown = lines(done.stdout)
    starts = [
        "Swarm: UNKNOWN 12 GPUs on 3 nodes, 6 free, 3 unknown, 1 finding, 1 task waiting",
        "H100 80GB HBM3 8 6 2 0 3",
        "(unknown) 4 0 1 3 0",
        "gpu-1 0 H100 80GB HBM3 held 32G/80G 97% 2h 10m train.1 (ada)",
        r"gpu-2 0 H100 80GB HBM3 held 32G/80G 97% 2h 10m train.2 ([red]\x1b[2J",
        "gpu-3 ? GPU-bbbbbbbb unknown ? ? - - ? (not booked)",
        f"no-agent gpu-3: Port {scene.port} of 127.0.0.3 has nothing listening.",
        "big 1 NVIDIA-GPU=4",
    ]
    places = [[line.startswith(start) for line in shown].index(True) for start in starts]
    assert (places, done.returncode) == (sorted(places), 3)


def test_the_json_has_the_keys_that_are_promised(scene):
    cluster = json.loads(scene.run("status", "--json").stdout)
    assert [node["agent"] for node in cluster["nodes"]] == ["ok", "ok", *["unreachable"] * 2]
    gpu = cluster["nodes"][0]["gpus"][0]
    promised = {"state": "held", "kind": "NVIDIA-GPU", "memory_bytes": 80 * 2**30}
    assert gpu.items() >= (promised | {"memory_used_bytes": 2**35, "utilization": 97}).items()
    assert gpu["holders"][0].items() >= {"name": "train.1", "idle_seconds": 630}.items()
    assert (cluster["schema"], cluster["pending"][0]["reason"]) == (1, "fragmented")


def test_the_exit_codes_are_those_of_status(scene):
    twice = paper.task(paper.service("other"), 1, scene.nodes[0], [A])
    for tasks, code in ([], 0), ([scene.tasks[0], twice], 1):
        with paper.manager_of(scene.nodes[:2], (), tasks) as host:
            assert scene.run("status", host=host).returncode == code
    assert scene.run("status", host=host).returncode == 3
    assert scene.run("status", "--watch").returncode == 2
    scene.token.chmod(0o644)
    done = scene.run("status")
    assert (done.returncode, "chmod 600" in done.stderr) == (78, True)


def test_without_a_token_status_shows_swarms_half_and_usage_says_why_it_cannot(scene):
    scene.configure()
    done = scene.run("status")
    assert done.stdout.count("? (not booked)") == 9
    assert ("train.1 (booked)" in done.stdout, " free " in done.stdout) == (True, False)
    assert (done.returncode, "cluster.token_file is not set" in done.stdout) == (3, True)
    done = scene.run("usage")
    assert (done.returncode, done.stdout, "token_file is not set" in done.stderr) == (3, "", True)


def test_watch_follows_the_agents_and_fits_a_small_terminal(scene):
    argv = ["env", f"DOCKER_HOST={scene.host}", *scene.argv, "status", "--watch"]
    with Terminal(on_host, *argv, rows=40) as terminal:
        terminal.wait_for("train.1 (ada)")
        terminal.resize(80, 20)
        terminal.wait_for("gpu-1 H100 80GB HBM3 3 free, 1 held train")
        scene.token.chmod(0o644)
        terminal.wait_for("Others can read")
        terminal.type(b"q")
        assert (terminal.exit_code(), terminal.is_restored()) == (0, True)


def test_usage_adds_up_the_nodes_and_names_the_missing_one(scene):
    done = scene.run("usage", "--json")
    usage = json.loads(done.stdout)
    row = {
        "name": "train",
        "held_hours": 2,
        "busy_hours": 1,
        "unknown_hours": 0,
        "unreserved_hours": 0,
    }
    assert (usage["rows"], usage["missing"], done.returncode) == ([row], ["gpu-3"], 3)
    missed, note = done.stderr.splitlines()
    assert (missed.startswith("Not counted: gpu-3."), "answers on web," in note) == (True, True)
    assert f"gpu-2/0 {B} 1.00 0.50 0.50 0.00 0.00" in lines(scene.run("usage", "--by=gpu").stdout)
    with paper.manager_of(scene.nodes[:2]) as host:
        done = scene.run("usage", "--since=150m", "--by=owner", "--csv", host=host)
        earlier = scene.run("usage", "--until=150m", "--by=owner", "--json", host=host)
    assert [row["name"] for row in json.loads(earlier.stdout)["rows"]] == [ODD]
    assert (done.stdout.splitlines()[1:], done.returncode) == (
        ['"ada",1.000000,0.500000,0.000000,0.000000'],
        0,
    )


def test_history_merges_the_nodes_in_order_of_time(scene):
    def holds(*options):
        history = json.loads(scene.run("history", "--json", *options).stdout)
        return [(hold["node"], hold["name"]) for hold in history["holds"]]

    assert holds() == [("gpu-2", "train.2"), ("gpu-1", "train.1")]
    assert holds("--until=150m") == [("gpu-2", "train.2")]
    assert holds("--at=90m") == [("gpu-1", "train.1")]
    assert holds(f"--gpu={B[:12]}") == [("gpu-2", "train.2")]
    shown = "\n".join(lines(scene.run("history").stdout))
    assert ("gpu-1/0 train.1 ada" in shown, "cordon gpu-1/0: by ada" in shown) == (True, True)
    with paper.manager_of(scene.nodes[:2]) as host:
        done = scene.run("history", "--gpu=7", host=host)
    assert (done.returncode, "No node has recorded" in done.stderr) == (1, True)


@pytest.fixture
def docker(scene, tmp_path):
    """The real CLI, with the plugin linked as the manual says, and no daemon to fall back on."""
    if not shutil.which("docker"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs the docker CLI")
    plugins = tmp_path / "docker/cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / "docker-gpu").symlink_to(Path(sys.executable).with_name("docker-gpu"))
    environment = os.environ | {
        "DOCKER_HOST": f"unix://{tmp_path}/no.sock",
        "SWARM_GPU_AGENT_CONFIG": str(tmp_path / "config.yaml"),
    }

    def run(*arguments):
        argv = ["docker", "--config", plugins.parent, *arguments]
        return subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=60)

    return run


def test_docker_offers_the_plugin_with_its_help(docker):
    assert any(line.startswith("gpu* See and") for line in lines(docker("--help").stdout))
    assert "Usage: docker gpu why" in docker("help", "gpu", "why").stdout
    listed = {line.partition(" ")[0] for line in lines(docker("gpu", "--help").stdout)}
    assert listed >= {"ls", "status", "why", "place", "usage", "history"}


def test_the_plugin_goes_where_dockers_own_options_say(docker, scene):
    docker("context", "create", "prod", f"--docker=host={scene.host}").check_returncode()
    for options in (["-H", scene.host], [f"--host={scene.host[6:]}"], ["-D", "--context", "prod"]):
        done = docker(*options, "gpu", "ls")
        assert (done.returncode, "6 free" in done.stdout) == (3, True), done.stderr
    done = docker("-c", "prod", "gpu", "why", "big")
    assert (done.returncode, done.stdout.split()[:2]) == (1, ["big:", "fragmented"])
    done = docker("gpu", "ls")
    assert (done.returncode, done.stderr.startswith("error: Cannot reach Docker")) == (3, True)


def test_the_plugins_own_config_option_is_not_taken_for_dockers(docker, tmp_path):
    done = docker("gpu", "--config", tmp_path / "absent.yaml", "ls")
    assert (done.returncode, "absent.yaml" in done.stderr) == (78, True)


def test_the_plugin_refuses_to_ignore_tls_options(docker, scene):
    done = docker("-H", scene.host, "--tls", "gpu", "ls")
    assert (done.returncode, "Put them in a context" in done.stderr) == (2, True)
