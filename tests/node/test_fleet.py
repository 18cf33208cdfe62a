"""The playbooks, run by real Ansible over SSH. One swarm goes through a fleet's whole life."""

import json

from tests.rig.agent import CONFIG, UNIT, Agent
from tests.rig.controller import Controller
from tests.rig.driver import make_gpus
from tests.rig.product import COMMAND
from tests.rig.swarm import WORKER_ADDRESS, form_swarm

GATE = "/usr/local/lib/swarm-gpu-agent/gate"
LINK = f"/usr/local/bin/{COMMAND}"
ON_WORKER = ("--constraint=node.role==worker",)
GATED = {"gate": {"enabled": True}}


class Fleet:
    """The worker offers one of its two GPUs, and a task holds it. The manager offers none."""

    def __init__(self, boot, directory):
        gpus = make_gpus(4)
        self.manager, self.worker = (boot(half, bare=True) for half in (gpus[:2], gpus[2:]))
        self.worker.advertise([gpus[2].uuid])
        form_swarm(self.manager, self.worker)
        self.manager.create_service("train")
        controller = Controller(directory, {"manager": self.manager}, {"worker": self.worker})
        self.play, self.release = controller.play, controller.release

    def seen_by_manager(self):
        (view,) = json.loads(self.manager.docker("node", "inspect", self.worker.name))
        resources = view["Description"]["Resources"]["GenericResources"]
        offered = {resource["NamedResourceSpec"]["Value"] for resource in resources}
        return view["Spec"]["Availability"], offered


def release_of(node):
    return node.run("readlink", LINK).stdout.strip().removesuffix(f"/bin/{COMMAND}")


def test_a_fleet_from_first_rollout_to_removal(boot, tmp_path):
    fleet = Fleet(boot, tmp_path)
    a_check_changes_nothing(fleet)
    the_first_rollout_interrupts_nothing(fleet)
    a_second_run_changes_nothing(fleet)
    a_bad_config_replaces_nothing_and_an_old_drain_ends(fleet)
    a_free_node_is_drained_and_restarted_with_its_new_config(fleet)
    upgrade = an_upgrade_moves_the_gate_along(fleet)
    a_failed_canary_goes_back_and_stops_the_rollout(fleet, upgrade)
    removal_leaves_containers_working(fleet)


def a_check_changes_nothing(fleet):
    run = fleet.play("rollout.yml", "--check", "--diff")
    assert run.changed == {"manager", "worker"}
    assert f"+ listen: {WORKER_ADDRESS}:29835" in run.text
    for path in ("/opt/swarm-gpu-agent", CONFIG, LINK):
        assert not fleet.worker.path(path).exists()


def the_first_rollout_interrupts_nothing(fleet):
    manager, worker = fleet.manager, fleet.worker

    def at_stake():
        return worker.tasks("train"), [
            node.show("docker", "InvocationID") for node in (manager, worker)
        ]

    before = at_stake()
    worker.write(CONFIG, "# by hand\n")
    run = fleet.play("rollout.yml")
    assert (at_stake(), manager.daemon_reloads(), worker.daemon_reloads()) == (before, 0, 0)
    assert "PENDING worker: dockerd must restart, which would end GPU work (train.1)." in run.text
    assert "PENDING manager: dockerd must restart, which would lose quorum" in run.text
    assert "DOCTOR worker:" in run.text
    assert worker.run("sh", "-c", f"cat {CONFIG}.*").stdout == "# by hand\n"
    assert Agent(worker).codes() == ["over-exposed", "restart-pending"]  # drift failed nothing
    scrape = f"import urllib.request as r; print(r.urlopen('http://{WORKER_ADDRESS}:29835').read())"
    assert worker.driver.gpus[1].uuid in manager.run("python3", "-c", scrape).stdout


def a_second_run_changes_nothing(fleet):
    before = fleet.worker.show(UNIT, "InvocationID")
    assert fleet.play("rollout.yml").changed == set()
    assert fleet.worker.show(UNIT, "InvocationID") == before


def a_bad_config_replaces_nothing_and_an_old_drain_ends(fleet):
    before = fleet.worker.read(CONFIG)
    # As an interrupted rollout leaves a node.
    fleet.manager.docker("node", "update", "--availability=pause", fleet.worker.name)
    fleet.worker.write("/opt/swarm-gpu-agent/availability", "active\n")
    run = fleet.play("rollout.yml", "--limit=worker", check=False, config={"gaet": {}})
    assert (run.failed, fleet.worker.read(CONFIG)) == ({"worker"}, before)
    assert "Did you mean gate?" in run.text
    assert "Its release and config are as they were." in run.text
    assert "Availability: active" in run.text


def a_free_node_is_drained_and_restarted_with_its_new_config(fleet):
    manager, worker = fleet.manager, fleet.worker
    manager.docker("service", "rm", "train")
    manager.create_service("web", gpus=None, image="plain", args=ON_WORKER)
    rehearsal = fleet.play("rollout.yml", "--limit=worker", "--check", config=GATED)
    assert '+ "default-runtime": "swarm-gpu-gate"' in rehearsal.text
    assert "swarm-gpu-gate" not in worker.read(worker.daemon_json)
    run = fleet.play("rollout.yml", config=GATED)
    assert "PENDING worker" not in run.text
    assert worker.run("sh", "-c", f"cat {CONFIG}.*").stdout == "# by hand\n"  # and no other
    assert fleet.seen_by_manager() == ("active", {gpu.uuid for gpu in worker.driver.gpus})
    window = ("--since=1h", "--until=0s")
    events = manager.docker("events", *window, "--filter=type=node", "--format={{json .}}")
    changes = [json.loads(line)["Actor"]["Attributes"] for line in events.splitlines()]
    steps = [change["availability.new"] for change in changes if "availability.new" in change]
    assert steps[-3:] == ["pause", "drain", "active"]
    manager.wait_for_service("web")
    manager.create_service("train")
    assert Agent(worker).codes() == []


def an_upgrade_moves_the_gate_along(fleet):
    worker = fleet.worker
    old, before = release_of(worker), (worker.tasks("train"), worker.show("docker", "InvocationID"))
    worker.run("mkdir", "/opt/swarm-gpu-agent/releases/0.0.1-old")
    source = fleet.release("9.0.0")
    fleet.play("rollout.yml", "--limit=worker", config=GATED, source=source)
    new = release_of(worker)
    assert Agent(worker).run("--version").stdout.split()[-1] == "9.0.0"
    assert (new in worker.read(GATE), old in worker.read(GATE)) == (True, False)
    assert f"{new}/bin/python" in worker.run("systemctl", "status", "--full", UNIT).stdout
    kept = worker.run("find", "/opt/swarm-gpu-agent/releases", "-mindepth", 1, "-maxdepth", 1)
    assert set(kept.stdout.split()) == {old, new}
    assert (
        (worker.tasks("train"), worker.show("docker", "InvocationID")),
        worker.daemon_reloads(),
    ) == (before, 0)
    return new


def a_failed_canary_goes_back_and_stops_the_rollout(fleet, good):
    manager, worker = fleet.manager, fleet.worker
    before = worker.read(CONFIG), worker.tasks("train"), release_of(manager)
    blind = fleet.release("9.0.1", unit_setting="InaccessiblePaths=/etc/fake-nvml")
    config = GATED | {"verify": {"resync": "5s"}}
    run = fleet.play("rollout.yml", check=False, config=config, source=blind, timeout=1)
    assert (run.failed, run.changed) == ({"worker"}, {"worker"})
    for words in ("NVML did not start", "It went back", "Agent: active", "ility: active"):
        assert words in run.text
    assert (worker.read(CONFIG), worker.tasks("train"), release_of(manager)) == before
    assert (release_of(worker), good in worker.read(GATE)) == (good, True)
    assert "Inaccessible" not in worker.run("systemctl", "cat", UNIT).stdout
    assert worker.daemon_reloads() == 2


def removal_leaves_containers_working(fleet):
    manager, worker = fleet.manager, fleet.worker
    (task,) = worker.tasks("train")
    assert fleet.play("remove.yml").changed == {"manager", "worker"}
    for path in ("/opt/swarm-gpu-agent", LINK, f"/etc/systemd/system/{UNIT}"):
        assert not any(node.path(path).exists() for node in (manager, worker))
    assert worker.docker("exec", task, "echo", "up") == "up"
    worker.docker("stop", task)
    manager.docker("service", "update", "--detach", "--force", "train")
    worker.restart_docker()
    assert worker.docker("info", "--format={{.DefaultRuntime}}") == "nvidia"
    manager.wait_for_service("train")
