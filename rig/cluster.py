"""A swarm of any number of managers and workers, on one bridge.

with boot_cluster(managers=[0], workers=[4, 2]) as cluster:
    cluster.manager.create_service("train", gpus=2)
"""

import json
from contextlib import ExitStack, contextmanager

from rig.boot import boot_node
from rig.engine import SWARM_PORT
from rig.process import run_on_host
from rig.wait import wait_for

NETWORK = "192.0.2"  # Reserved for documentation. The bridge joins only these nodes.
BRIDGE = "cluster0"
LINK = "swarm0"


@contextmanager
def boot_cluster(managers=(0,), workers=(2, 2)):
    """Each entry is a node's `gpus` for `boot_node`, and all are advertised by UUID.

    A count gives every node the same UUIDs; pass lists of FakeGpu where that matters.
    For nodes that are set up in another way, boot them yourself and call `form_cluster`.
    """
    with ExitStack() as stack:
        nodes = [stack.enter_context(boot_node(gpus)) for gpus in (*managers, *workers)]
        for node in nodes:
            if node.driver.gpus:
                node.advertise()
        yield form_cluster(nodes[: len(managers)], nodes[len(managers) :])


def form_cluster(managers, workers=()):
    """Cable booted nodes together and make a swarm of them. None may be in one yet."""
    cluster = Cluster(managers, workers)
    _cable(cluster)
    first = cluster.manager
    first.init_swarm(cluster.address(first))
    for node in cluster.nodes[1:]:
        role = "manager" if node in cluster.managers else "worker"
        token = first.docker("swarm", "join-token", "--quiet", role)
        own = f"--advertise-addr={cluster.address(node)}"
        target = f"{cluster.address(first)}:{SWARM_PORT}"
        node.docker("swarm", "join", f"--token={token}", own, target)
    cluster.wait_until_ready()
    return cluster


class Cluster:
    def __init__(self, managers, workers):
        self.managers, self.workers = list(managers), list(workers)
        self.nodes = [*managers, *workers]
        self.manager = managers[0]  # It leads at first, and the bridge is in its namespace.

    def address(self, node):
        return f"{NETWORK}.{self.nodes.index(node) + 1}"

    def node_id(self, node):
        return node.docker("info", "--format={{.Swarm.NodeID}}")

    def docker_host(self, node=None):
        """A DOCKER_HOST by which the test's own process reaches a node, by default the manager."""
        return f"unix:///proc/{(node or self.manager).init_pid}/root/run/docker.sock"

    def leader(self, ask=None):
        """The leading manager, once `ask` knows of one."""

        def find():
            leaders = [row for row in self._rows(ask) if row["ManagerStatus"] == "Leader"]
            return leaders and next(n for n in self.nodes if n.name == leaders[0]["Hostname"])

        return wait_for(find, "the swarm to have a leader", timeout=60)

    def wait_until_ready(self, ask=None):
        def all_ready():
            return [row["Status"] for row in self._rows(ask)] == ["Ready"] * len(self.nodes)

        wait_for(all_ready, "every node to report to a manager", timeout=60)

    def _rows(self, ask):
        listing = (ask or self.manager).run(
            "docker", "node", "ls", "--format={{json .}}", check=False
        )
        return [json.loads(line) for line in listing.stdout.splitlines()]


def _cable(cluster):
    hub = cluster.manager
    hub.run("ip", "link", "add", BRIDGE, "up", "type", "bridge")
    in_hub = ["nsenter", f"--target={hub.init_pid}", "--net"]
    for number, node in enumerate(cluster.nodes):
        port, peer = f"port{number}", ["peer", "name", LINK, "netns", node.init_pid]
        run_on_host(*in_hub, "ip", "link", "add", port, "type", "veth", *peer)
        hub.run("ip", "link", "set", port, "master", BRIDGE, "up")
        node.run("ip", "address", "add", f"{cluster.address(node)}/24", "dev", LINK)
        node.run("ip", "link", "set", LINK, "up")
