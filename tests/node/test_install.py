"""`install`, `uninstall` and the units, on nodes that go through one step after another."""

import json
import re

from rig.agent import CONFIG, UNIT, Agent
from rig.driver import make_gpus
from rig.product import REPOSITORY, VENV
from rig.prometheus import run_webhook
from rig.wait import wait_for

SYNC_UNIT = "swarm-gpu-agent-sync.service"
UNITS = "/etc/systemd/system"
LINKED_FILE = "/home/ops/docker/daemon.json"
GATED = {"gate": {"enabled": True}}
CAP_SYSLOG = 34
SCRAPE = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:29835').read().decode())"


def default_runtime(node):
    return node.docker("info", "--format={{.DefaultRuntime}}")


def reconfigure(agent, **sections):
    agent.configure(**sections)
    agent.node.run("systemctl", "reload", UNIT)


def wait_for_event(agent, event):
    wait_for(lambda: event in [entry["event"] for entry in agent.journal()], event)


def test_a_node_from_install_to_uninstall(boot, tmp_path):
    node = boot(gpus=3, toolkit="1.17.9")  # with which a daemon-reload takes GPUs away
    node.run(
        "sh",
        "-ec",
        f"mkdir -p /home/ops/docker; mv {node.daemon_json} {LINKED_FILE}; "
        f"ln -s {LINKED_FILE} {node.daemon_json}; chown -R 1000 /home/ops; chmod -R go= /home/ops",
    )
    agent = Agent(node)
    job = node.run_container()
    a_first_install_reloads_nothing(agent)
    changed_units_wait_for_a_safe_reload(agent, job)
    the_units_pass_systemds_own_checks(node)
    the_confined_daemon_writes_and_restarts(agent)
    with run_webhook(node, tmp_path, 8000) as webhook:
        the_confined_daemon_has_all_three_answers(agent, webhook)
    uninstall_leaves_containers_working(agent)


def a_first_install_reloads_nothing(agent):
    node = agent.node
    assert f"Would write {UNITS}/{UNIT}." in agent.run("install", "--dry-run").stdout
    assert not node.path(CONFIG).exists()

    said = agent.run("install", "--watch-only").stdout
    for words in ("write a starter", "reload-revokes-access", "install --restart-docker"):
        assert words in said
    assert (node.show(UNIT, "ActiveState"), node.daemon_reloads()) == ("active", 0)
    started = node.show(UNIT, "InvocationID")
    again = json.loads(agent.run("install", "--json").stdout)
    assert (again["changes"], again["restart_pending"], len(again["resources"])) == ([], True, 3)
    assert node.show(UNIT, "InvocationID") == started


def changed_units_wait_for_a_safe_reload(agent, job):
    node = agent.node
    node.run("sh", "-c", f"sed -i s/RestartSec=5/RestartSec=6/ {VENV}/lib/*/*/agent/*/*/{UNIT}")
    before = node.read(f"{UNITS}/{UNIT}")
    refusal = agent.run("install", check=False)
    assert (refusal.returncode, node.read(f"{UNITS}/{UNIT}")) == (1, before)
    assert f"would take the GPUs from {node.inspect(job)['Name'][1:]}" in refusal.stderr

    node.docker("rm", "--force", job)
    agent.run("install", "--json")
    assert (node.show(UNIT, "RestartUSec"), node.daemon_reloads()) == ("6s", 1)


def the_units_pass_systemds_own_checks(node):
    verdict = node.run("systemd-analyze", "verify", "--man=no", UNIT, SYNC_UNIT)
    assert verdict.stdout + verdict.stderr == ""
    manual = (REPOSITORY / "docs/install.md").read_text()
    for unit in (UNIT, SYNC_UNIT):
        report = node.run("systemd-analyze", "security", unit).stdout
        score = re.search(r"exposure level for \S+ ([\d.]+)", report)[1]
        assert re.search(rf"^\| `{unit}` .*\| {score} \|$", manual, re.MULTILINE), (unit, score)
    # The node has no kernel log, so only the right to read one can be shown.
    status = node.read(f"/proc/{node.show(UNIT, 'MainPID')}/status")
    assert int(re.search(r"CapEff:\s+(\w+)", status)[1], 16) >> CAP_SYSLOG & 1


def the_confined_daemon_writes_and_restarts(agent):
    node = agent.node
    node.restart_docker()
    started, gpus = node.show(UNIT, "InvocationID"), node.driver.gpus
    idle = {"restart_docker": "when-idle"}
    reconfigure(agent, advertise=idle, gpus={"exclude": [gpus[2].uuid]})
    wait_for_event(agent, "docker_restarted")
    live = node.docker("info", "--format={{json .GenericResources}}")
    assert [gpu.uuid in live for gpu in gpus] == [True, True, False]
    assert node.run("stat", "--format=%u %a", LINKED_FILE).stdout == "1000 600\n"
    assert node.show(UNIT, "InvocationID") == started


def the_confined_daemon_has_all_three_answers(agent, webhook):
    node = agent.node
    node.init_swarm()
    node.create_service("train", args=["--user=1000"])
    (task,) = node.tasks("train")
    gpu = node.compute(task)
    settings = {
        "gpus": {"lease": [node.driver.gpus[2].uuid]},
        "alerts": {"webhooks": [{"url": webhook.url}], "group_wait": "100ms"},
    }
    reconfigure(agent, **GATED, **settings)
    wait_for(lambda: default_runtime(node) == "swarm-gpu-gate", "the gate to go in")

    def answers():
        metrics = node.run("python3", "-c", SCRAPE, check=False).stdout
        return set(re.findall(rf'agent_gpu_(\w+){{gpu="{gpu}",service="train"}} 1', metrics))

    wait_for(lambda: answers() == {"assigned", "reachable", "used"}, "all three answers")
    wait_for(lambda: node.show(UNIT, "StatusText") == "ok, 0 open findings", "the status line")
    node.revoke(task)
    wait_for(lambda: "unreachable" in str(webhook.bodies()), "the alert")
    assert "unreachable" in [entry.get("code") for entry in agent.journal("--priority=warning")]


def uninstall_leaves_containers_working(agent):
    node = agent.node
    leased, plain = node.run_container("-eGPU_LEASE=1"), node.run_container(image="plain")
    assert len(node.reachable(leased)) == 1
    node.run("systemctl", "stop", UNIT)
    before = node.read(node.daemon_json)
    node.write(node.daemon_json, re.sub(r'(=GPU-[\w-]+)"', r'\1::0"', before))
    refusal = agent.run("uninstall", check=False)
    assert (refusal.returncode, "replicas" in refusal.stderr) == (1, True)
    node.write(node.daemon_json, before)
    node.run("systemctl", "start", UNIT)

    node.driver.fail("init", 9)  # the driver may be gone by now
    assert "The gate chose the GPUs of" in agent.run("uninstall").stdout
    assert agent.run("uninstall").stdout.startswith("Nothing to uninstall.")
    node.driver.heal()
    assert node.run("find", UNITS, "-name", "swarm-gpu-agent*").stdout == ""
    assert (node.show(UNIT, "ActiveState"), node.daemon_reloads()) == ("inactive", 1)
    assert default_runtime(node) == "nvidia"
    node.run("rm", "-r", VENV)
    for container in (leased, plain):
        assert node.docker("exec", container, "echo", "up") == "up"
    node.docker("stop", leased, plain)
    node.restart_docker()
    node.docker("start", leased, plain)
    assert node.reachable(leased)


def test_boots_and_failures(boot):
    node = boot(toolkit="1.19.0")
    agent = Agent(node)
    node.edit_daemon_json(runtimes=None, default_runtime=None)
    node.set_toolkit("1.19.0", swarm_resource=None)
    node.restart_docker()
    node.init_swarm()
    the_manual_leads_to_a_verified_service(agent)
    a_swapped_card_is_advertised_at_boot(agent)
    a_hung_driver_does_not_keep_docker_down(agent)
    nor_does_a_hung_unit_of_the_driver(node)
    a_stalled_daemon_is_restarted_but_one_with_no_good_config_is_not(agent)


def the_manual_leads_to_a_verified_service(agent):
    node = agent.node
    agent.run("install")
    agent.run("doctor")
    stack = (REPOSITORY / "examples/stack.yml").read_text()
    deploy = ("docker", "stack", "deploy", "--resolve-image=never", "--compose-file=-", "gpu-check")
    wait_for(lambda: node.run("docker", "node", "ls", check=False).returncode == 0, "the swarm")
    node.run(*deploy, input=stack, env={"IMAGE": "cuda"})
    node.wait_for_service("gpu-check_probe", replicas=2)
    status = agent.status()
    reach = sorted(container["reachable"] for container in status["containers"])
    assert (status["verdict"], reach) == ("ok", sorted([gpu.uuid] for gpu in node.driver.gpus))
    node.docker("stack", "rm", "gpu-check")


def a_swapped_card_is_advertised_at_boot(agent):
    node = agent.node
    kept, old, new = make_gpus(3, minors=[0, 1, 1])
    node.reboot(gpus=[kept, new])

    def manager_sees_the_swap():
        seen = node.run("docker", "node", "inspect", "self", check=False).stdout
        return [gpu.uuid in seen for gpu in (kept, old, new)] == [True, False, True]

    wait_for(manager_sees_the_swap, "the manager to see the new card")
    wait_for(lambda: node.show(UNIT, "StatusText") == "ok, 0 open findings", "the daemon")
    assert node.show(SYNC_UNIT, "Result") == "success"
    starts = node.run("journalctl", "--boot", "--output=cat", "_PID=1", "UNIT=docker.service")
    assert starts.stdout.count("Started") == 1


def a_hung_driver_does_not_keep_docker_down(agent):
    node = agent.node
    agent.configure(gate={"enabled": "auto"}, nvml={"open_timeout": "2s"})
    before = node.read(node.daemon_json)
    node.driver.hang("init")
    node.reboot()
    assert (node.show(SYNC_UNIT, "Result"), node.read(node.daemon_json)) == ("exit-code", before)
    node.driver.heal()


def nor_does_a_hung_unit_of_the_driver(node):
    assert node.show(SYNC_UNIT, "JobTimeoutUSec") == "5min"
    hung = "nvidia-persistenced.service"
    node.write(f"{UNITS}/{hung}", "[Service]\nType=oneshot\nExecStart=sleep infinity\n")
    node.write(f"{UNITS}/{SYNC_UNIT}.d/quick.conf", "[Unit]\nJobTimeoutSec=1\n")
    node.run("sh", "-ec", "systemctl daemon-reload; systemctl stop docker.service")
    node.run("systemctl", "start", "--no-block", hung, SYNC_UNIT)
    node.run("systemctl", "start", "docker.service")
    assert node.show(hung, "ActiveState") == "activating"


def a_stalled_daemon_is_restarted_but_one_with_no_good_config_is_not(agent):
    node = agent.node
    node.write(f"{UNITS}/{UNIT}.d/quick.conf", "[Service]\nWatchdogSec=3\nRestartSec=0\n")
    node.run("sh", "-ec", f"systemctl daemon-reload; systemctl restart {UNIT}")
    for _ in range(2):
        fed = node.show(UNIT, "WatchdogTimestampMonotonic")
        wait_for(lambda fed=fed: node.show(UNIT, "WatchdogTimestampMonotonic") != fed, "a ping")
    node.write(CONFIG, "verfy: {}")
    node.run("rm", "/var/lib/swarm-gpu-agent/last-good-config.json")
    node.run("kill", "-STOP", node.show(UNIT, "MainPID"))
    wait_for(lambda: node.show(UNIT, "ExecMainStatus") == "78", "the restart to fail")
    assert (node.show(UNIT, "ActiveState"), node.show(UNIT, "NRestarts")) == ("failed", "1")
