"""A first rollout: to fresh hosts, to one that fails its trial, and to busy ones."""

import json

import yaml

from rig.agent import CONFIG, UNIT, Agent
from rig.fleet import LINK, TOKEN, as_installed
from rig.stock import make_stock
from rig.wait import wait_for

WITHOUT_GATE = {"gate": {"enabled": False}}
ALERTS = {"alertmanagers": [{"url": "http://127.0.0.1:9093"}]}


def gets_just_its_gpu(node, service):
    return [node.reachable(task) == set(node.assigned(task)) for task in node.tasks(service)]


def settled_cluster(manager):
    """On a starved machine an agent can miss its two seconds, and a node its heartbeat."""
    cluster = json.loads(Agent(manager).run("cluster", "status", "--json", check=False).stdout)
    is_settled = all(node["agent"] == "ok" for node in cluster["nodes"]) and not cluster["pending"]
    return cluster if is_settled and cluster["verdict"] == "ok" else None


def quorum_obstacles(node):
    sync = json.loads(Agent(node).run("sync", "--dry-run", "--json").stdout)
    return [each["message"] for each in sync["restart_obstacles"] if each["code"] == "quorum"]


def test_one_play_takes_three_managers_and_three_workers_to_tasks_with_gpus(boot_fleet):
    fleet = boot_fleet(make_stock, {"m1": 2, "m2": 0, "m3": 0}, {"w1": 2, "w2": 3, "w3": 2})
    fleet["w3"].advertise()  # so a reload will do there
    excluded, before = fleet["w2"].driver.gpus[0].uuid, fleet.dockerd_starts()
    fleet.set(config={"alerts": ALERTS, "gpus": {"replicas": 1}})
    fleet.set("w2", host_config={"gpus": {"exclude": [excluded]}, "alerts": {"group_wait": "1s"}})
    fleet.manager.docker("node", "update", "--availability=drain", fleet["w3"].name)
    fleet.manager.create_service("web", gpus=None, image="plain")

    run = fleet.roll_out("--diff", "-v", "--extra-vars=swarm_gpu_agent_batch=2")

    assert ("No node is pending." in run.text, "DOCTOR" in run.text) == (True, False)
    restarted = {name for name, start in fleet.dockerd_starts().items() if start != before[name]}
    assert restarted == {"m1", "w1", "w2"}
    assert fleet["w3"].docker("info", "--format={{.DefaultRuntime}}") == "swarm-gpu-gate"
    assert [node.daemon_reloads() for node in fleet.nodes.values()] == [0] * 6
    history = {name: fleet.availabilities(name, ask=fleet["m2"]) for name in ("m1", "w1", "w3")}
    there_and_back = ["pause", "drain", "active"]
    assert history == {"m1": there_and_back, "w1": there_and_back, "w3": ["drain"]}

    config = yaml.safe_load(fleet["w2"].read(CONFIG))
    assert config["alerts"] == ALERTS | {"group_wait": "1s"}
    assert config["gpus"] == {"replicas": 1, "exclude": [excluded]}

    fleet["m2"].wait_for_service("web")
    fleet["m2"].create_service("train", replicas=6)
    cluster = wait_for(lambda: settled_cluster(fleet["m3"]), "a healthy cluster", timeout=60)
    for name in ("m1", "w1", "w2"):
        assert gets_just_its_gpu(fleet[name], "train") == [True, True]
    assert len(cluster["nodes"]) == 6
    assert [(total["gpus"], total["held"]) for total in cluster["totals"]] == [(9, 6)]

    assert quorum_obstacles(fleet["m1"]) == []
    leader = fleet.cluster.leader()
    next(fleet[name] for name in ("m2", "m3") if fleet[name] is not leader).run(
        "systemctl", "stop", "docker.socket", "docker.service"
    )
    (obstacle,) = wait_for(lambda: quorum_obstacles(fleet["m1"]), "a manager to be missed")
    assert "1 of 3 managers would be left" in obstacle


def test_a_node_that_fails_its_trial_stays_out_of_service_until_it_passes(boot_fleet):
    fleet = boot_fleet(as_installed, {"manager": 0}, {"worker": 2})
    worker = fleet["worker"]
    fleet.set(config=WITHOUT_GATE)
    run = fleet.roll_out(check=False)
    assert (run.failed, fleet.availability("worker")) == ({"worker"}, "drain")
    for words in ("trial-failed", "With swarm_gpu_agent_fix", "It stays out of service"):
        assert words in run.text

    # A failure of another kind is no reason to let it back in.
    config = worker.read(CONFIG)
    run = fleet.roll_out(check=False, config={"gaet": {}})
    assert (run.failed, worker.read(CONFIG)) == ({"worker"}, config)
    for words in ("Did you mean gate?", "config are as they were.", "Availability: drain"):
        assert words in run.text

    fleet.set(fix=True)
    assert '+ "default-runtime": "nvidia"' in fleet.roll_out("--check").text
    assert "nvidia-container-runtime" not in worker.read(worker.daemon_json)

    fleet.roll_out()
    assert fleet.availabilities("worker") == ["pause", "drain", "active"]
    fleet.manager.create_service("train", replicas=2)
    assert gets_just_its_gpu(worker, "train") == [True, True]

    # With no GPU free, too.
    before = worker.show(UNIT, "InvocationID"), worker.tasks("train")
    assert fleet.roll_out().changed == set()
    assert (worker.show(UNIT, "InvocationID"), worker.tasks("train")) == before

    # The manager has the agent too, and nobody asked for a token.
    assert fleet.manager.path(LINK).exists()
    assert (worker.path(TOKEN).exists(), "token_file" in worker.read(CONFIG)) == (False, False)


def test_a_rollout_interrupts_nothing_and_calls_no_broken_node_a_success(boot_fleet):
    def offer_one_gpu_and_expose_all(node):
        node.set_toolkit("1.19.0", swarm_resource=None)
        node.advertise([node.driver.gpus[0].uuid])

    fleet = boot_fleet(offer_one_gpu_and_expose_all, {"manager": 2}, {"worker": 2})
    manager, worker = fleet.manager, fleet["worker"]
    manager.set_toolkit("1.19.0")
    manager.create_service("train", args=["--constraint=node.role==worker"])
    worker.write(CONFIG, "# by hand\n")
    fleet.set(fix=True, config=WITHOUT_GATE)

    def at_stake():
        toolkit = worker.read("/etc/nvidia-container-runtime/config.toml")
        reloads = manager.daemon_reloads(), worker.daemon_reloads()
        return worker.tasks("train"), fleet.dockerd_starts(), reloads, toolkit

    before = at_stake()
    run = fleet.roll_out(check=False)
    assert (run.failed, run.changed, at_stake()) == ({"worker"}, {"manager", "worker"}, before)
    assert fleet.availabilities("worker") == fleet.availabilities("manager") == []
    for words in (
        "PENDING worker: dockerd must restart. A restart of dockerd would end GPU work (train.1).",
        "PENDING manager: dockerd must restart. A restart of dockerd would lose quorum",
        "FAILED worker:",
        "DOCTOR worker:",
    ):
        assert words in run.text
    assert worker.run("sh", "-c", f"cat {CONFIG}.*").stdout == "# by hand\n"
    assert Agent(worker).codes() == ["over-exposed", "restart-pending"]

    # The agent's own guards, which have the last word in a rollout.
    for node, flag, words in (
        (worker, "--if-idle", "GPU work"),
        (manager, "--keep-quorum", "0 of 1"),
    ):
        refusal = Agent(node).run("sync", "--restart-docker", flag, check=False)
        assert (refusal.returncode, words in refusal.stderr) == (1, True)
    assert at_stake() == before

    run = fleet.roll_out(allow_interruption=True)
    assert ("PENDING worker" in run.text, "PENDING manager" in run.text) == (False, True)
    assert fleet.dockerd_starts()["manager"] == before[1]["manager"]
    wait_for(lambda: worker.tasks("train"), "the job to come back")
    assert gets_just_its_gpu(worker, "train") == [True]
