"""GPU containers that never start: in the runtime, and at the gate."""

import pytest

from rig.agent import swarm_with_agent
from rig.prometheus import fetch
from rig.wait import wait_for
from tests.node.test_gate import INVENTORY, gate_on, refusal, screen

RUNTIME = "/usr/bin/nvidia-container-runtime"
# As the real runtime does, it adds a hook; the real runc then fails to find the hook's program.
WITH_HOOK = """#!/usr/bin/python3
import json, os, sys
if "create" in sys.argv:
    path = sys.argv[sys.argv.index("--bundle") + 1] + "/config.json"
    spec = json.load(open(path))
    spec.setdefault("hooks", {})["createContainer"] = [{"path": "/gone/nvidia-ctk"}]
    json.dump(spec, open(path, "w"))
os.execv("/usr/bin/whole-runtime", sys.argv)
"""


def counted(node, by):
    metrics = fetch(node, "http://127.0.0.1:29835/metrics")
    return float(metrics.split(f'failed_starts_total{{by="{by}"}} ')[1].split()[0])


@pytest.mark.parametrize("old", [False, True], ids=["node", "old-node"])
def test_a_crash_loop_is_one_finding_until_a_task_starts(boot, old):
    node = boot(toolkit="1.19.0", old=old)
    agent = swarm_with_agent(node)
    node.run("cp", RUNTIME, "/usr/bin/whole-runtime")
    node.write(RUNTIME, WITH_HOOK)
    node.create_service("train", wait=False)
    node.create_service("web", gpus=None, image="plain", wait=False)
    (finding,) = wait_for(lambda: agent.status()["findings"], "status to see it, with no daemon")
    assert (finding["key"], finding["cause"]) == ("start-failing:train", "toolkit-missing")
    assert "/gone/nvidia-ctk: no such file" in finding["message"]
    node.docker("service", "rm", "web")

    agent.start()
    wait_for(lambda: counted(node, "runtime") >= 4, "more tries")
    node.run("mv", "/usr/bin/whole-runtime", RUNTIME)
    agent.wait_for("finding_resolved", key="start-failing:train")
    assert [entry["key"] for entry in agent.logged("finding_opened")] == ["start-failing:train"]

    # The next try is a day away, and the runtime quotes a variable that must stay secret.
    slow = ["--restart-delay=24h", "--entrypoint=hunter2hunter2"]
    node.create_service("slow", env={"TOKEN": "hunter2hunter2"}, args=slow, wait=False)
    assert "hunter2" not in str(agent.wait_for("finding_opened", key="start-failing:slow"))
    node.docker("service", "rm", "slow")
    agent.wait_for("finding_resolved", key="start-failing:slow")


def test_the_gates_refusals_and_its_inventory(node):
    agent = swarm_with_agent(node)
    gate_on(agent, "--restart-docker", gpus={"lease": [node.driver.gpus[1].uuid]})
    holder = node.run_container("--name=notebook", "-eGPU_LEASE=1")
    whole = node.read(INVENTORY)
    damages = {
        "": "is empty",
        whole[:50]: "is cut short",
        whole.replace(": 1,", ": 2,", 1): "later",
    }
    for text, words in damages.items():
        node.write(INVENTORY, text)
        assert (agent.codes(), words in screen(agent)) == (["evidence-missing"], True)
    agent.start()
    assert "from a later release" in agent.wait_for("finding_resolved")["message"]

    assert f"held by {holder[:12]} (notebook)" in refusal(node, "--name=once", "-eGPU_LEASE=1")
    logged = agent.wait_for("start_failed")
    assert (logged["by"], logged["task"], "(notebook)" in logged["message"]) == (
        "gate",
        "once",
        True,
    )
    assert (counted(node, "gate"), agent.codes()) == (1, [])
    assert "once did not start" in screen(agent)

    node.create_service("lessee", gpus=None, env={"GPU_LEASE": 1}, wait=False)
    assert agent.wait_for("finding_opened", code="start-failing")["service"] == "lessee"
    node.docker("rm", "--force", holder)
    agent.wait_for("finding_resolved", code="start-failing")

    # A person who starts it by hand has seen the error, whatever its restart policy.
    node.docker("service", "rm", "lessee")
    wait_for(lambda: not node.tasks("lessee"), "the lease to be free")
    node.run_container("--name=parked", "--restart=unless-stopped", "-eGPU_LEASE=1")
    node.docker("stop", "parked")
    node.run_container("-eGPU_LEASE=1")
    assert node.run("docker", "start", "parked", check=False).returncode == 1
    agent.wait_for("start_failed", task="parked")
    assert agent.codes() == []


def test_a_start_that_hangs_hides_no_other(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.create_service("train", args=["--entrypoint=nosuch"], wait=False)
    hang = 'case "$*" in *create*) grep -qs HANG config.json && touch /run/held && sleep 600;; esac'
    node.write(RUNTIME, node.read(RUNTIME).replace("\n", f"\n{hang}\n", 1))
    node.popen("docker", "run", "-eHANG=1", "cuda")
    wait_for(node.path("/run/held").exists, "the runtime to hang")
    wait_for(lambda: agent.codes() == ["start-failing"], "the crash loop to show")


def test_a_count_of_another_kind_fails_in_plain_sight(node):
    agent = swarm_with_agent(node)
    kinds = {"gpus": {"kinds": {"big": {"min_memory": "1GiB"}}}, "advertise": {"values": "count"}}
    gate_on(agent, "--restart-docker", **kinds)
    wait_for(lambda: node.run("docker", "node", "ls", check=False).returncode == 0, "a leader")
    node.create_service(
        "train", kind="big", image="plain", args=["--entrypoint=nosuch"], wait=False
    )
    wait_for(lambda: agent.codes() == ["start-failing"], "the finding")
