"""`cluster status`, `usage` and `history` on real swarms."""

import json

import pytest

from rig.agent import Agent
from rig.agents import TOKEN
from rig.cluster import boot_cluster
from rig.product import VENV
from rig.swarm import double_book, form_swarm
from rig.wait import wait_for

TOKEN_FILE = "/etc/swarm-gpu-agent/token"
SETTINGS = {"cluster": {"token_file": TOKEN_FILE}, "metrics": {"listen": "0.0.0.0:29835"}}
FETCH = "import sys, urllib.request as r; sys.stdout.buffer.write(r.urlopen(sys.argv[1]).read())"


@pytest.fixture
def cluster(require_host):
    require_host(old=False)
    with boot_cluster(managers=[0], workers=[2, 2]) as cluster:
        for node in cluster.nodes:
            node.write(TOKEN_FILE, f"{TOKEN}\n")
            node.run("chmod", "600", TOKEN_FILE)
        yield cluster


def test_a_manager_with_no_gpu_or_daemon_sees_the_swarm(cluster):
    manager, (first, second) = cluster.manager, cluster.workers
    asker, gated, plain = map(Agent, cluster.nodes)
    asker.configure(**SETTINGS)

    def ask(*command):
        done = asker.run("cluster", *command, "--json", check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout), done.returncode

    def gpus_of(node):
        (entry,) = (each for each in ask("status")[0]["nodes"] if each["hostname"] == node.name)
        held = [(g["state"], *(holder["name"] for holder in g["holders"])) for g in entry["gpus"]]
        return entry["agent"], held

    gated.configure(**SETTINGS, gate={"enabled": True})
    gated.run("sync")
    gated.run("cordon", "0")
    gated.start()
    plain.start(**SETTINGS)
    assert gpus_of(second) == ("ok", [("free",), ("free",)])

    # Swarm books the first GPU, and the gate gives the task the second.
    manager.create_service("train", args=[f"--constraint=node.hostname=={first.name}"])
    assert first.assigned(first.tasks("train")[0]) == [first.driver.gpus[0].uuid]
    expected = "ok", [("cordoned",), ("held", "train.1")]
    wait_for(lambda: gpus_of(first) == expected, "the gate's choice to show")

    manager.create_service("big", gpus=3, wait=False)
    status, code = ask("status")
    assert [(each["service"], each["reason"]) for each in status["pending"]] == [
        ("big", "exceeds-node")
    ]
    assert (status["totals"][0]["bookable"], code) == (2, 0), status["findings"]

    holds = wait_for(lambda: ask("history")[0]["holds"], "the hold to be in the database")
    assert [(h["node"], h["index"], h["service"]) for h in holds] == [(first.name, "1", "train")]

    # As a user of the docker group, through the plugin.
    manager.run("useradd", "--groups=docker", "ada")
    manager.run("sh", "-c", f"chgrp docker {TOKEN_FILE} && chmod 640 {TOKEN_FILE}")
    plugins = "/usr/local/lib/docker/cli-plugins"
    manager.run("sh", "-c", f"mkdir -p {plugins} && ln -s {VENV}/bin/docker-gpu {plugins}/")
    screen = manager.run("runuser", "--user=ada", "--", "docker", "gpu", "ls").stdout
    assert screen.startswith("Swarm: OK   4 GPUs on 2 nodes, 2 free"), screen
    look_at_the_board(manager, first)

    plain.signal("STOP")
    assert gpus_of(second) == ("unreachable", [("unknown",), ("unknown",)])
    plain.signal("KILL")
    status, code = ask("status")
    assert [(f["node"], f["code"]) for f in status["findings"] if f["severity"] != "info"] == [
        (second.name, "no-agent")
    ]
    usage, usage_code = ask("usage")
    assert (code, usage_code, usage["missing"]) == (3, 3, [second.name])

    told = json.dumps([gated.logged(), plain.logged(), gated.run("snapshot").stdout])
    assert TOKEN not in told


def look_at_the_board(manager, holder):
    """The installed command serves its page, and the swarm's documents, for that user."""
    manager.run("systemd-run", "--unit=board", "--uid=ada", "docker", "gpu", "board")

    def get(path):
        url = f"http://localhost:29837/{path}"
        return manager.run(f"{VENV}/bin/python", "-c", FETCH, url, check=False).stdout.strip()

    def read(path):
        return json.loads(wait_for(lambda: get(path), f"the board to have {path}", timeout=90))

    def states():
        (node,) = (each for each in read("status")["nodes"] if each["hostname"] == holder.name)
        return [gpu["state"] for gpu in node["gpus"]]

    wait_for(lambda: states() == ["cordoned", "held"], "the board to show the GPUs", timeout=90)
    history = read(f"day/history?node={holder.name}")
    assert [hold["name"] for hold in history["holds"]] == ["train.1"]
    usage = read("week/usage")
    assert (usage["by"], usage["missing"]) == ("owner", [])
    assert 'src="main.js"' in get("")
    manager.run("systemctl", "stop", "board")


def test_a_double_booking_shows_with_no_agent_and_the_leaders_warns_of_it(boot):
    manager, worker = boot(gpus=0), boot(gpus=4)
    worker.advertise()
    form_swarm(manager, worker)
    earlier, later = double_book(manager, worker)
    done = Agent(manager).run("cluster", "status", "--json", check=False)
    status = json.loads(done.stdout)
    finding, silence = status["findings"]
    assert silence["code"] == "no-agent"
    assert (finding["code"], finding["service"], done.returncode) == ("double-booked", later, 1)
    assert finding["gpus"] == worker.assigned(worker.tasks(earlier)[0])
    states = [gpu["state"] for node in status["nodes"] for gpu in node["gpus"]]
    assert states == ["unknown", "held", "held", "unknown"]

    leader = Agent(manager)
    leader.start()
    warning = leader.wait_for("finding_opened", code="eviction-risk", timeout=60)
    assert f"for {earlier}.1 and {later}.1." in warning["message"]
