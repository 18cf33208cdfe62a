"""Upgrades that work, changes that do not, and removal: each under a running job."""

from rig.agent import CONFIG, UNIT, Agent
from rig.fleet import LINK
from rig.product import COMMAND

GATE = "/usr/local/lib/swarm-gpu-agent/gate"
GATED = {"gate": {"enabled": True}}


def in_need_of_the_gate(node):
    node.set_toolkit("1.18.1")
    node.advertise()


def start_job_behind_the_gate(fleet, name):
    """It takes every GPU of that node."""
    fleet.set(config=GATED)
    fleet.roll_out(f"--limit={name}")
    on_it = f"--constraint=node.hostname=={fleet[name].name}"
    fleet.manager.create_service("train", gpus=2, args=[on_it])
    return fleet[name]


def release_of(node):
    return node.run("readlink", LINK).stdout.strip().removesuffix(f"/bin/{COMMAND}")


def test_an_upgrade_moves_the_gate_along_and_removal_leaves_containers_working(boot_fleet):
    fleet = boot_fleet(in_need_of_the_gate, {"solo": 2})
    node = start_job_behind_the_gate(fleet, "solo")
    old, (task,), before = release_of(node), node.tasks("train"), fleet.dockerd_starts()
    node.run("mkdir", "/opt/swarm-gpu-agent/releases/0.0.1-old")
    # As if a rollout had kept it out of service, and someone had put it back.
    node.write("/opt/swarm-gpu-agent/availability", "pause\n")

    fleet.roll_out(source=fleet.release("9.0.0"), config=GATED | {"verify": {"resync": "5s"}})
    new = release_of(node)
    assert Agent(node).run("--version").stdout.split()[-1] == "9.0.0"
    assert (new in node.read(GATE), old in node.read(GATE)) == (True, False)
    assert f"{new}/bin/python" in node.run("systemctl", "status", "--full", UNIT).stdout
    kept = node.run("sh", "-c", "ls -d /opt/swarm-gpu-agent/*/* /etc/swarm-gpu-agent/*")
    assert set(kept.stdout.split()) == {old, new, CONFIG}
    assert (node.tasks("train"), fleet.dockerd_starts()) == ([task], before)
    assert (node.daemon_reloads(), fleet.availabilities("solo")) == (0, [])
    assert not node.path("/opt/swarm-gpu-agent/availability").exists()

    assert fleet.play("remove.yml").changed == {"solo"}
    for path in ("/opt/swarm-gpu-agent", LINK, f"/etc/systemd/system/{UNIT}"):
        assert not node.path(path).exists()
    assert node.docker("exec", task, "echo", "up") == "up"
    node.docker("stop", task)
    node.docker("service", "update", "--detach", "--force", "train")
    node.restart_docker()
    assert node.docker("info", "--format={{.DefaultRuntime}}") == "nvidia"
    fleet.cluster.wait_until_ready()
    node.wait_for_service("train")


def test_a_failed_canary_goes_back_and_stops_the_rollout(boot_fleet):
    fleet = boot_fleet(in_need_of_the_gate, {"manager": 2}, {"worker": 2})
    worker = start_job_behind_the_gate(fleet, "worker")

    def state():
        runtime = worker.docker("info", "--format={{.DefaultRuntime}}")
        return worker.read(CONFIG), release_of(worker), worker.read(GATE), runtime

    before, tasks = state(), worker.tasks("train")
    blind = fleet.release("9.0.1", unit_setting="InaccessiblePaths=/etc/fake-nvml")
    for change, cause in (
        ({"source": blind, "timeout": 1}, "NVML did not start"),
        ({"config": {"gate": {"enabled": False}}}, "toolkit-ignores-swarm"),  # it fails its trial
    ):
        run = fleet.roll_out(check=False, **change)
        assert (run.failed, run.changed) == ({"worker"}, {"worker"})
        for words in (cause, "It went back", "Agent: active", "Availability: active"):
            assert words in run.text
        assert (state(), worker.tasks("train")) == (before, tasks)
    assert "Inaccessible" not in worker.run("systemctl", "cat", UNIT).stdout
    assert worker.daemon_reloads() == 2
