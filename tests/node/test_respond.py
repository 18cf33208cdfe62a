"""Replacing tasks on a real swarm."""

import pytest

from rig.agent import swarm_with_agent
from rig.wait import wait_for

RESTART = {"action": "restart", "grace": "300ms"}
LEDGER = "/var/lib/swarm-gpu-agent/restarts.json"


def pile_up(node, *flags):
    """Returns the victim and the offender."""
    node.create_service("train", replicas=2, args=flags)
    tasks = sorted(
        node.tasks("train"), key=lambda c: node.assigned(c) != [node.driver.gpus[0].uuid]
    )
    for task in tasks:
        node.compute(task)
    return tasks


def replacement(node, *known):
    (task,) = wait_for(lambda: set(node.tasks("train")) - set(known), "a replacement")
    return task


@pytest.mark.parametrize("condition", ["any", "on-failure"])
def test_once_the_node_is_fixed_the_offender_alone_is_replaced(node, condition):
    agent = swarm_with_agent(node)
    agent.start(respond=RESTART)
    victim, offender = pile_up(node, f"--restart-condition={condition}")
    held = agent.wait_for("restart_withheld", container=offender)
    assert (held["rule"], "1.19.0" in held["fix"]) == ("toolkit-ignores-swarm", True)
    assert "as soon as the node is fixed" in agent.run("status", check=False).stdout

    node.set_toolkit("1.19.0")
    agent.wait_for("task_replaced", container=offender)
    new = replacement(node, victim, offender)
    assert [node.compute(new)] == node.assigned(new)
    agent.wait_for("replacement_judged", outcome="healthy")
    assert set(node.docker("ps", "--quiet", "--no-trunc").split()) == {victim, new}
    assert [action["outcome"] for action in agent.status()["actions"]] == ["healthy"]


def test_with_a_cause_that_nobody_knows_kills_stay_bounded_across_restarts(node):
    node.set_toolkit("1.18.1", reports="1.19.0")
    agent = swarm_with_agent(node)
    agent.start(respond=RESTART)
    victim, offender = pile_up(node)
    for kill in (1, 2, 3):
        agent.wait_for("task_replaced", count=kill, code="wrong-gpu")
        offender = replacement(node, victim, offender)
        node.compute(offender)
        agent.wait_for("restart_withheld", container=offender, rule="breaker")
        agent.stop()
        agent.start()
        agent.wait_for("restart_withheld", count=2, container=offender, rule="breaker")
        assert "breaker-open" in agent.codes()
        agent.run("reset", "breaker")
    agent.wait_for("restart_withheld", rule="service-budget")
    agent.signal("KILL")
    agent.process.wait()
    agent.start()
    agent.wait_for("restart_withheld", count=2, rule="service-budget")

    node.write(LEDGER, "{")
    agent.wait_for("restart_withheld", rule="state-unreadable")
    assert len(agent.logged("task_replaced")) == 3
    assert set(node.tasks("train")) == {victim, offender}


@pytest.mark.main
def test_dry_run_says_what_restart_then_does(node):
    agent = swarm_with_agent(node)
    tasks = pile_up(node)
    node.set_toolkit("1.19.0")
    agent.start(respond=RESTART | {"action": "dry-run"})
    rehearsed = agent.wait_for("restart_dry_run")
    agent.settle()
    assert (set(node.tasks("train")), len(agent.logged("restart_dry_run"))) == (set(tasks), 1)

    agent.configure(respond=RESTART)
    agent.signal("HUP")
    done = agent.wait_for("task_replaced")
    assert {key for key in done if done[key] != rehearsed[key]} == {"event", "timestamp"}


def test_the_second_look_sees_a_driver_mismatch(node):
    agent = swarm_with_agent(node)
    tasks = pile_up(node)
    agent.start(respond=RESTART)
    agent.wait_for("restart_withheld", rule="toolkit-ignores-swarm")
    node.driver.fail("init", 18)  # the daemon's open client goes on working
    node.set_toolkit("1.19.0")
    agent.wait_for("restart_withheld", rule="driver-mismatch")
    assert set(node.tasks("train")) == set(tasks)


def test_a_pause_closes_nvml_holds_restarts_and_outlasts_the_daemon(node):
    agent = swarm_with_agent(node)
    _, offender = pile_up(node)
    agent.start(respond=RESTART)
    agent.wait_for("restart_withheld")
    assert node.driver.clients()
    agent.run("pause")
    assert not node.driver.clients()

    node.set_toolkit("1.19.0")
    agent.wait_for("restart_withheld", rule="paused")
    agent.stop()
    agent.start()
    assert "evidence-missing" not in {entry["code"] for entry in agent.settle()}
    assert (node.driver.clients(), agent.logged("task_replaced")) == (set(), [])
    assert agent.status()["paused"]

    agent.run("pause", "--for", "1s")
    agent.wait_for("task_replaced", container=offender)
    assert agent.run("resume").stdout == "The agent was not paused.\n"


def test_a_plain_container_is_restarted_only_on_request(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    plain = node.run_container(f"--env=DOCKER_RESOURCE_NVIDIA-GPU={node.driver.gpus[1].uuid}")
    node.create_service("train", args=["--container-label=swarm-gpu-agent.restart=false"])
    (task,) = node.tasks("train")
    for container in (plain, task):
        node.revoke(container)
    agent.start(respond=RESTART)
    agent.wait_for("restart_withheld", container=plain, rule="plain-container")
    agent.wait_for("restart_withheld", container=task, rule="opted-out")

    agent.configure(respond=RESTART | {"plain_containers": True})
    agent.signal("HUP")
    agent.wait_for("replacement_judged", outcome="healthy")
    assert (node.reachable(plain), node.tasks("train")) == ({node.driver.gpus[1].uuid}, [task])
