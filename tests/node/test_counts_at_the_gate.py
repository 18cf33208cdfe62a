"""A count, from a real Swarm through the gate to the devices that a task can open."""

from agent.advertise.rules.inventory import inventory
from agent.allocation.formats import dump_inventory
from agent.host.gate import render_retired_wrapper
from agent.host.installation import PACKAGE
from rig.agent import Agent
from rig.product import earlier_wheel
from rig.scenes import VARIABLE, A, B
from tests.gate.test_runtime import Runtime, visible
from tests.gpus.test_counts import seen, settings
from tests.node.test_gate import BRIDGED, INVENTORY, WRAPPER, gate_on, reach, refusal
from tests.node.test_upgrade import FIRST_RELEASE


def test_the_gate_picks_and_no_count_gets_past_it(boot):
    node = boot(4)
    node.driver.set_topology(BRIDGED)
    agent = gate_on(Agent(node), "--restart-docker", advertise={"values": "count"})
    node.init_swarm()
    node.create_service("pairs", replicas=2, gpus=2)
    tasks = node.tasks("pairs")
    assert [node.assigned(task) for task in tasks] == [["2"], ["2"]]
    assert sorted(reach(node, task) for task in tasks) == [[0, 3], [1, 2]]
    assert agent.codes() == []
    assert "A trial passed" in agent.run("doctor", "--try").stdout

    node.run("rm", INVENTORY)
    assert "no inventory" in refusal(node, f"-e{VARIABLE}=1")
    node.write(WRAPPER, render_retired_wrapper(("/usr/bin/nvidia-container-runtime",), (VARIABLE,)))
    assert "uninstalled" in refusal(node, f"-e{VARIABLE}=1")
    assert node.docker("run", "--rm", "-eDOCKER_RESOURCE_VRAM=80", "plain", "echo", "up") == "up"


def test_the_first_releases_gate_does_no_harm_with_todays_inventory(tmp_path):
    runtime = Runtime(tmp_path)
    runtime.install(counted=(VARIABLE,))
    wrapper, wheel = runtime.wrapper.read_text(), earlier_wheel(FIRST_RELEASE)
    runtime.wrapper.write_text(wrapper.replace(f'append("{PACKAGE.parent}")', f'append("{wheel}")'))
    runtime.inventory.write_bytes(dump_inventory(inventory(seen(), settings())))
    assert "no inventory" in runtime.create(f"{VARIABLE}=1", name="count")
    assert [visible(runtime.create(f"{VARIABLE}={A}", name=name)) for name in "xy"] == [A, B]
