"""One node goes through the manual, and each command on its pages is typed as it stands."""

import re

from rig.agent import UNIT, Agent
from rig.driver import make_gpus
from rig.manual import blocks, follow
from rig.product import REPOSITORY, VENV
from rig.wait import wait_for

# Those of other tests, and those that start tests.
OTHER_PAGES = {"fleet.md", "jobs.md", "stacks.md", "benchmarks.md", "soak.md", "testing.md"}
RUNBOOKS = ("A failed GPU", "A card swap", "A driver upgrade")
# A node has no package index and no nvidia-smi. Other tests switch environments and packages.
NOT_HERE = re.compile(
    r"^(apt install|python3 -m venv|\S+/pip |ln -sf? \S+ /usr/local/bin/|nvidia-smi).*", re.M
)
GATE = {"gate": {"enabled": True}}
CLUSTER = {
    "cluster": {"token_file": "/etc/swarm-gpu-agent/token", "withhold": True},
}


class Reader:
    """Knows which blocks are still to be typed."""

    def __init__(self, node):
        self.node, self.agent = node, Agent(node)
        pages = {page.name for page in REPOSITORY.glob("docs/*.md")} - OTHER_PAGES
        self.left = [(page, script) for page in sorted(pages) for script in blocks(page)]
        for heading in RUNBOOKS:
            for script in blocks("maintenance.md", heading):
                self.left.remove(("maintenance.md", script))

    def type(self, page, words, before=""):
        """The first block left on that page that has these words."""
        __tracebackhide__ = True
        script = next(script for each, script in self.left if each == page and words in script)
        self.left.remove((page, script))
        # It exits 1 for the restart that is still to come.
        script = script.replace("doctor --fix", "doctor --fix || [ $? = 1 ]")
        if page == "health.md":  # and that for the fault
            script = script.replace(" status ", " status || [ $? = 1 ] ")
        return follow(self.node, before + NOT_HERE.sub("", script))


def test_every_command_in_the_manual(boot):
    reader = Reader(boot(gpus=6, toolkit="1.19.0"))
    for chapter in (install, advertise, lease, ask_the_cluster, look_back, maintain, leave):
        chapter(reader)
    assert reader.left == []


def install(reader):
    node = reader.node
    node.edit_daemon_json(runtimes=None, default_runtime=None)
    node.set_toolkit("1.19.0", swarm_resource=None)
    node.restart_docker()
    node.init_swarm()
    assert "This node is ready." in reader.type("install.md", "apt install")
    reader.type("install.md", "venv")
    reader.type("install.md", "doctor --fix")

    node.write("/root/examples/stack.yml", (REPOSITORY / "examples/stack.yml").read_text())
    node.docker("tag", "cuda", "nvidia/cuda:12.4.1-base-ubuntu22.04")
    reader.type("install.md", "stack deploy")
    node.wait_for_service("gpu-check_probe", 2)
    screen = reader.type("install.md", "status")
    assert len(re.findall(r"^gpu-check_probe.* ok ", screen, re.MULTILINE)) == 2, screen
    node.docker("stack", "rm", "gpu-check")


def advertise(reader):
    leased = [gpu.uuid for gpu in make_gpus(6)[4:]]
    reader.type("cluster.md", "openssl")
    reader.agent.configure(**GATE, **CLUSTER, gpus={"lease": leased})
    reader.node.docker("tag", "cuda", "pytorch/pytorch")
    reader.type("advertising.md", "sync --dry-run")
    assert len(reader.node.tasks("train")) == 1


def lease(reader):
    container = reader.type("gate.md", "GPU_LEASE=2").strip()
    assert len(reader.node.reachable(container)) == 2


def ask_the_cluster(reader):
    ask = ("cluster", "status", "--json")
    wait_for(lambda: '"train.1"' in reader.agent.run(*ask, check=False).stdout, "the task to show")
    assert "train.1" in reader.type("cluster.md", "cluster status")
    assert "train: running" in reader.type("cluster.md", "cluster why")
    assert "Best: " in reader.type("cluster.md", "place --gpus")
    reader.type("cluster.md", "--apply")
    reader.node.docker("context", "create", "prod", "--docker=host=unix:///run/docker.sock")
    assert "Uncordoned GPU 1" in reader.type("cluster.md", "docker gpu doctor")
    assert "train: running" in reader.type("cluster.md", "docker gpu")
    look_at_the_board(reader, "gpu board", "localhost")
    look_at_the_board(reader, "--allow-host", "team.example.com")


def look_at_the_board(reader, words, host):
    """It runs until it is stopped, so it gets a unit."""
    reader.type("board.md", words, before="systemd-run --collect --unit=board ")
    get = (
        "from urllib.request import *; "
        f"print(urlopen(Request('http://127.0.0.1:29837/', headers={{'Host': '{host}'}})).read())"
    )
    ask = ("python3", "-c", get)
    wait_for(lambda: "main.js" in reader.node.run(*ask, check=False).stdout, "the page", 90)
    reader.node.run("systemctl", "stop", "board")


def look_back(reader):
    wait_for(lambda: "train" in reader.agent.run("usage").stdout, "the hold to be in the database")
    assert "train.1" in reader.type("status.md", "status")
    assert "OWNER" in reader.type("usage.md", "history --at")
    assert "held_hours" in reader.type("usage.md", "cluster usage")
    assert "train.1" in reader.type("troubleshooting.md", "snapshot")


def maintain(reader):
    node, agent = reader.node, reader.agent
    node.driver.set_health(1, recovery_action="reset")
    assert "Overruled until it gets worse: GPU 1" in reader.type("health.md", "reset faults")
    node.driver.clear_health()
    reader.type("maintenance.md", "uncordon")
    reader.type("maintenance.md", "pause")
    reader.type("platforms.md", "mig -cgi")
    free = next(gpu for gpu in agent.status()["gpus"] if gpu["state"] == "free")
    agent.run("cordon", free["uuid"])
    wait_for(lambda: "gpu-withheld" in node.docker("service", "ls"), "a placeholder")
    assert "gpu-withheld" in reader.type("maintenance.md", "service ls")
    agent.run("pause")
    assert reader.type("maintenance.md", "service rm")
    agent.run("resume")


def leave(reader):
    node = reader.node
    reader.type("install.md", "-NEW")
    reader.type("install.md", "uninstall")
    assert node.show(UNIT, "ActiveState") == "inactive"
    assert not node.path(VENV).exists()
    assert len(node.tasks("train")) == 1
