"""A swarm of hosts that lack the agent, with an Ansible controller that reaches them."""

import json

from rig.cluster import form_cluster
from rig.controller import Controller
from rig.driver import make_gpus
from rig.product import COMMAND
from rig.stock import make_stock, without_nvidia

LINK = f"/usr/local/bin/{COMMAND}"
TOKEN = "/etc/swarm-gpu-agent/token"


class Fleet:
    """Its nodes go by their inventory names: `fleet["w1"]`."""

    def __init__(self, boot, directory, cache, managers, workers, prepare):
        """`managers` and `workers` map names to numbers of GPUs.

        `prepare` gets each node that has GPUs, before the swarm is formed.
        """
        counts = managers | workers
        cards = iter(make_gpus(sum(counts.values())))
        self.nodes = {
            name: boot([next(cards) for _ in range(count)], toolkit="1.19.0", bare=True)
            for name, count in counts.items()
        }
        for name, node in self.nodes.items():
            (prepare if counts[name] else without_nvidia)(node)
        groups = [{name: self[name] for name in group} for group in (managers, workers)]
        self.cluster = form_cluster(*(list(group.values()) for group in groups))
        self.manager = self.cluster.manager
        # Or a node that the others' installs starve of CPU counts as down, and loses its tasks.
        self.manager.docker("swarm", "update", "--dispatcher-heartbeat=20s")
        self.controller = controller = Controller(directory, *groups, cache)
        self.play, self.set, self.release = controller.play, controller.set, controller.release

    def __getitem__(self, name):
        return self.nodes[name]

    def roll_out(self, *options, **variables):
        __tracebackhide__ = True
        return self.play("rollout.yml", *options, **variables)

    def availability(self, name):
        query = ("node", "inspect", "--format={{.Spec.Availability}}", self[name].name)
        return self.manager.docker(*query)

    def availabilities(self, name, ask=None):
        """Each that the node has been given, in order."""
        window = ("--since=1h", "--until=0s", "--filter=type=node", "--format={{json .}}")
        events = (ask or self.manager).docker("events", *window).splitlines()
        changes = [json.loads(line)["Actor"]["Attributes"] for line in events]
        own = (change for change in changes if change.get("name") == self[name].name)
        return [change["availability.new"] for change in own if "availability.new" in change]

    def dockerd_starts(self):
        return {name: node.show("docker", "InvocationID") for name, node in self.nodes.items()}


def as_installed(node):
    make_stock(node, "1.19.0")


def in_service(node):
    """Set up by hand, so that a rollout has no reason to restart it."""
    node.advertise()
