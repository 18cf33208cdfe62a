"""TLS with Swarm's own certificates: as roles change, under autolock, and half upgraded."""

import json

import pytest

from rig.agent import CONFIG, UNIT, Agent
from rig.agents import TOKEN
from rig.cluster import form_cluster
from rig.jobs import Jobs
from rig.product import COMMAND, VENV
from rig.prometheus import fetch
from rig.stock import agents_seen_from, as_member, wait_until_heard
from rig.wait import wait_for
from tests.node.test_upgrade import OLD, SECOND_RELEASE, add_earlier_release

CERTIFICATES = "/var/lib/docker/swarm/certificates"
TOKEN_FILE = "/etc/swarm-gpu-agent/token"
PROTECTED = {"gate": {"enabled": "auto"}, "cluster": {"withhold": True}}
# Arguments: a folder of certificates, the peer's address and id, the method and the target.
ASK = r"""
import http.client, re, socket, ssl, sys
folder, address, peer, method, target = sys.argv[1:]
with open("/run/test.key", "w") as key:
    key.write(re.sub(r"(?m)^[\w-]+:.*\n", "", open(f"{folder}/swarm-node.key").read()))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.load_verify_locations(f"{folder}/swarm-root-ca.crt")
context.load_cert_chain(f"{folder}/swarm-node.crt", key.name)
connection = http.client.HTTPConnection(peer)
plain = socket.create_connection((address, 29835), 20)
connection.sock = context.wrap_socket(plain, server_hostname=peer)
connection.request(method, target)
print(connection.getresponse().status)
"""


def status_code(cluster, asker, peer, target, method="GET", folder=CERTIFICATES):
    to = cluster.address(peer), cluster.node_id(peer)
    done = asker.run("python3", "-c", ASK, folder, *to, method, target, check=False)
    return int(done.stdout or 0)


def link_plugin(node):
    plugins = "/usr/local/lib/docker/cli-plugins"
    node.run("sh", "-c", f"mkdir -p {plugins} && ln -s {VENV}/bin/docker-gpu {plugins}/")


def give_token(node):
    node.write(TOKEN_FILE, f"{TOKEN}\n")
    node.run("chmod", "600", TOKEN_FILE)


@pytest.mark.main
def test_who_may_ask_follows_promotion_demotion_and_leaving(boot):
    manager, other, worker = nodes = boot(gpus=0), boot(gpus=0), boot()
    worker.advertise()
    cluster = form_cluster([manager], [other, worker])
    for node in nodes:
        link_plugin(node)
        Agent(node).start(**PROTECTED)
    wait_until_heard(manager, *nodes)

    def tasks_of(node):
        return f"/tasks?node={cluster.node_id(node)}&ids={'a' * 25}"

    assert status_code(cluster, other, worker, "/status") == 403
    assert status_code(cluster, other, worker, "/cordon?gpu=0", "POST") == 403
    assert status_code(cluster, other, manager, tasks_of(other)) == 200
    assert status_code(cluster, other, manager, tasks_of(worker)) == 403
    get = f"import urllib.request as r; r.urlopen('http://{cluster.address(worker)}:29835/metrics')"
    assert "400: Bad Request" in manager.run("python3", "-c", get, check=False).stderr

    manager.docker("node", "promote", other.name)
    wait_until_heard(other, *nodes)
    other.run("cp", "-r", CERTIFICATES, "/root/kept")
    assert status_code(cluster, other, worker, "/status", folder="/root/kept") == 200

    manager.docker("node", "demote", other.name)
    wait_for(
        lambda: status_code(cluster, other, worker, "/status", folder="/root/kept") == 403,
        "the certificate of a demoted manager to be refused",
    )
    assert status_code(cluster, other, worker, "/cordon?gpu=0", "POST", "/root/kept") == 403
    wait_until_heard(manager, *nodes)

    manager.run("docker", "swarm", "ca", "--rotate", "--quiet", timeout=120)
    wait_until_heard(manager, *nodes)

    own = f"{cluster.address(worker)}:29835"
    worker.docker("swarm", "leave")
    wait_for(lambda: own not in worker.run("ss", "-ltn").stdout, "the port to close")
    assert Agent(worker).status()["cordons"] == []


def test_an_autolocked_swarm_keeps_its_protection_or_says_that_it_has_not(boot):
    manager, worker = boot(gpus=0), boot()
    worker.advertise()
    form_cluster([manager], [worker])
    manager.docker("swarm", "update", "--autolock")
    wait_for(lambda: "ENCRYPTED" in manager.read(f"{CERTIFICATES}/swarm-node.key"), "the lock")
    leader, agent = Agent(manager), Agent(worker)
    (obstacle,) = json.loads(leader.run("sync", "--dry-run", "--json").stdout)["restart_obstacles"]
    assert "leave this manager locked" in obstacle["message"]
    link_plugin(manager)
    leader.start(**PROTECTED)
    agent.start(gate={"enabled": True, "wait": "1s"})
    wait_until_heard(manager, manager, worker)
    manager.docker("swarm", "unlock-key", "--rotate")
    wait_until_heard(manager, manager, worker)

    leader.run("pause")  # so that no placeholder keeps the job from the gate
    for index in "01":
        as_member(manager, "cordon", worker.name, index, check=True)
    jobs = Jobs(manager, worker)
    jobs.submit()
    wait_for(
        lambda: "last-try" in worker.run("sh", "-c", "cat /run/*/fates.json || :").stdout, "word"
    )
    as_member(manager, "uncordon", worker.name, "1", check=True)
    assert jobs.finish() == {(worker, 1)}
    leader.run("resume")

    # With no key at all, the manager says so, and the token carries on where it can.
    manager.write(f"{CERTIFICATES}/swarm-node.key", "damaged")
    leader.wait_for("finding_opened", code="cluster-cut-off")
    for each in (leader, agent):
        give_token(each.node)
        each.configure(
            gate={"enabled": "auto"}, cluster={"token_file": TOKEN_FILE, "withhold": True}
        )
        each.signal("HUP")
    wait_until_heard(manager, worker)
    assert "Only a manager may change" in as_member(manager, "cordon", worker.name, "1").stderr
    agent.run("cordon", "1")
    wait_for(lambda: manager.docker("service", "ls").count("gpu-withheld") == 2, "placeholders")


def test_a_fleet_that_is_half_upgraded(boot):
    manager, new, old = nodes = boot(gpus=0), boot(toolkit="1.19.0"), boot(toolkit="1.19.0")
    settings = {"cluster": {"token_file": TOKEN_FILE}, "metrics": {"listen": "0.0.0.0:29835"}}
    for node in (new, old):
        node.advertise()
    cluster = form_cluster([manager], [new, old])
    for node in nodes:
        give_token(node)
        node.write(CONFIG, json.dumps(settings))
    for node in (manager, old):
        add_earlier_release(node, SECOND_RELEASE)
    old.run(f"{OLD}/bin/{COMMAND}", "install")
    for node in (manager, new):
        Agent(node).run("install")

    def seen_by_the_old_command():
        done = manager.run(f"{OLD}/bin/{COMMAND}", "cluster", "status", "--json", check=False)
        return {node["agent"] for node in json.loads(done.stdout)["nodes"]}

    wait_for(lambda: seen_by_the_old_command() == {"ok"}, "the plain routes to answer")
    assert "swarm_gpu_agent_" in fetch(manager, f"http://{cluster.address(new)}:29835/metrics")
    wait_until_heard(manager, manager, new)  # by TLS, on the same port
    assert agents_seen_from(manager)[old.name] == "unreachable"
    assert "release 0.2.0 or later" in " ".join(as_member(manager, "ls").stdout.split())
    manager.create_service("train", replicas=4)

    old.run(COMMAND, "install", timeout=120)
    wait_until_heard(manager, *nodes)
    assert (len(old.tasks("train")), old.show(UNIT, "ActiveState")) == (2, "active")
    assert old.docker("info", "--format={{.DefaultRuntime}}") == "swarm-gpu-gate"
