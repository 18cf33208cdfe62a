"""Changes to a real node: dry runs, an interrupted restart, and whose config counts."""

import os
import signal
import subprocess

import pytest

from rig.agent import CONFIG, Agent, swarm_with_agent
from rig.product import COMMAND
from rig.wait import wait_for
from tests.node.test_gate import GATE, INVENTORY, default_runtime, gate_on, reach
from tests.node.test_sync import DROP_IN, entries, live


def test_a_dry_run_and_the_real_one_say_the_same(node):
    agent = Agent(node)
    agent.configure(gate={"enabled": True})

    def steps(output, start):
        lines = (line for line in output.splitlines() if line.startswith(start))
        return [line.removeprefix(start).rstrip(".") for line in lines]

    rehearsed, done = (agent.run("sync", *flags).stdout for flags in (["--dry-run"], []))
    assert steps(rehearsed, "Would ") == steps(done, "-> ")
    assert [step.split()[0] for step in steps(done, "-> ")] == ["write", "write", "reload"]
    assert steps(rehearsed, "restart-pending") == steps(done, "restart-pending") != []

    # The toolkit of this node ignores Swarm.
    assert "curing toolkit-ignores-swarm" in agent.run("uninstall", "--dry-run").stdout
    agent.configure()
    assert "curing toolkit-ignores-swarm" in agent.run("sync").stderr


def test_a_dropped_session_does_not_leave_dockerd_down(node):
    Agent(node).configure()
    before = node.read(node.daemon_json)
    refuse = f"grep -q GPU- {node.daemon_json} || exit 0; touch /run/held; read go </run/go; exit 1"
    node.write(DROP_IN, f"[Service]\nRestart=no\nExecStartPre=sh -c '{refuse}'\n")
    node.run("sh", "-c", "mkfifo /run/go; systemctl daemon-reload")
    terminal = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    sync = node.popen(COMMAND, "sync", "--restart-docker", **terminal)
    wait_for(node.path("/run/held").exists, "the restart to be under way")
    sync.stdout.close()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        os.killpg(sync.pid, number)  # as a terminal does, to systemctl too
    node.run("sh", "-c", "echo >/run/go")
    assert sync.wait(timeout=60) > 0
    assert node.run("systemctl", "is-active", "docker").stdout == "active\n"
    assert node.read(node.daemon_json) == before


def test_everyone_agrees_on_a_pending_restart_after_a_flag_is_edited(boot):
    def set_flags(values):
        flags = "".join(f"  --node-generic-resource {value} \\\n" for value in values)
        comment = "# --node-generic-resource NVIDIA-GPU=gone \\\n"
        start = f"ExecStart=/usr/sbin/dockerd \\\n{comment}{flags}; why not\n  -H fd://"
        node.write(DROP_IN, f"[Service]\nExecStart=\n{start}\n")

    def who_says_pending():
        commands = (["status"], ["doctor"], ["sync", "--dry-run"])
        said = {words[0]: agent.run(*words, check=False).stdout for words in commands}
        assert "gone" not in str(said)
        return [who for who, text in said.items() if "restart-pending" in text]

    node = boot(toolkit="1.19.0")
    agent = Agent(node)
    set_flags(entries(node)[:1])
    node.run("systemctl", "daemon-reload")
    node.restart_docker()
    agent.start()
    assert who_says_pending() == []

    set_flags(entries(node))
    assert "daemon-reload" in agent.wait_for("finding_opened", code="restart-pending")["fix"]
    assert who_says_pending() == ["status", "doctor", "sync"]
    job = node.run_container(image="plain")
    refusal = agent.run("sync", "--restart-docker", check=False)
    assert (refusal.returncode, "daemon-reload" in refusal.stderr) == (1, True)
    assert node.inspect(job)["State"]["Running"]

    node.run("systemctl", "daemon-reload")
    assert who_says_pending() == ["status", "doctor", "sync"]
    agent.run("sync", "--restart-docker")
    agent.wait_for("finding_resolved", code="restart-pending")
    assert (who_says_pending(), live(node)) == ([], entries(node))


def test_a_fault_reaches_the_gate_while_the_config_awaits_a_reload(node):
    settings = {"gate": {"enabled": True}, "paths": {"kernel_log": "/run/kmsg"}}
    node.write("/run/kmsg", "")
    agent = gate_on(swarm_with_agent(node), paths=settings["paths"])
    agent.start()
    agent.configure(**settings, gpus={"replicas": 2})
    agent.wait_for("setup_suspended")
    node.write("/run/kmsg", "4,1,1,-;NVRM: Xid (PCI:0000:18:00): 79, pid=1\n")
    wait_for(lambda: '"faulty": true' in node.read(INVENTORY), "the inventory")
    node.create_service("train")
    assert reach(node, node.tasks("train")[0]) == [1]


@pytest.mark.parametrize("path", ["/etc/site.yaml", CONFIG])
def test_the_installed_config_is_used_and_its_loss_is_refused(node, path):
    def refuses():
        result = agent.run("sync", check=False)
        return (result.returncode, f"{path} " in result.stderr) == (78, True)

    agent, excluded = Agent(node), node.driver.gpus[1].uuid
    node.write(path, f"gate: {{enabled: true}}\ngpus: {{exclude: [{excluded}]}}\n")
    hint = "`swarm-gpu-agent sync --restart-docker`"
    assert (hint in agent.run("--config", path, "sync").stdout) == (path == CONFIG)
    said = agent.run("--config", path, "install", "--no-fix").stdout
    assert "`swarm-gpu-agent install --restart-docker`" in said
    agent.run("sync", "--restart-docker")
    assert (default_runtime(node), live(node)) == (GATE, entries(node)[:1])

    node.run("rm", path)
    assert refuses()
    assert node.run("systemctl", "reload", "swarm-gpu-agent", check=False).returncode == 1
    wait_for(lambda: "config_rejected" in str(agent.journal()), "the daemon to keep its config")
    node.run("rm", "/etc/systemd/system/swarm-gpu-agent.service")
    node.run("sh", "-ec", f"mkdir -p $(dirname {CONFIG}); ln -s /nowhere {CONFIG}")
    path = CONFIG
    assert refuses()
    assert default_runtime(node) == GATE
