"""One small swarm for many checks of `cluster why` and `cluster place`."""

import json
from contextlib import ExitStack, contextmanager

import docker

from rig.boot import boot_node
from rig.cluster import form_cluster
from rig.engine import KIND
from rig.wait import wait_for

COUNTED = "SLOTS"  # a kind that is a bare count


@contextmanager
def two_nodes():
    """`big` is the manager, with 4 GPUs. `small` is a worker with 3, and 4 of a counted kind."""
    with ExitStack() as stack:
        big, small = (stack.enter_context(boot_node(gpus)) for gpus in (4, 3))
        for node, more in ((big, []), (small, [f"{COUNTED}=4"])):
            named = [f"{KIND}={gpu.uuid}" for gpu in node.driver.gpus]
            node.edit_daemon_json(
                node_generic_resources=named + more, labels=[f"gpus={len(named)}"]
            )
            node.restart_docker()
        cluster = form_cluster([big], [small])
        big.docker("node", "update", "--label-add=zone=East", big.name)
        api = stack.enter_context(docker.APIClient(cluster.docker_host(), "auto"))
        yield Bench(cluster, api)


class Bench:
    """It asks Docker directly, and uses none of the agent's code."""

    def __init__(self, cluster, api):
        self.cluster, self.api = cluster, api
        self.big, self.small = cluster.nodes
        self.docker = self.big.docker
        self.ids = {node: cluster.node_id(node) for node in cluster.nodes}

    def create(self, name, *args, gpus=1, on=None, replicas=1, waits=False, **options):
        """Returns once its tasks run or, with `waits`, once the scheduler has turned one down."""
        if on is not None:
            args = (*args, f"--constraint=node.hostname=={on.name}")
        self.big.create_service(name, replicas, gpus, args=args, wait=False, **options)
        if waits:
            self.wait_until_turned_down(name)
        else:
            self.wait_until_running(name, replicas)

    def update(self, name, *args):
        self.docker("service", "update", "--detach", "--no-resolve-image", *args, name)

    def tasks(self, name, state=None):
        tasks = self.api.tasks({"service": name})
        return [task for task in tasks if state in (None, task["Status"]["State"])]

    def spec(self, name, which="Spec"):
        return json.dumps(self.api.inspect_service(name)[which])

    def wait_until_running(self, name, replicas=1):
        wait_for(lambda: len(self.tasks(name, "running")) >= replicas, f"{name} to run")

    def is_turned_down(self, name):
        pending = self.tasks(name, "pending")
        return any(t["Status"].get("Err") and t["DesiredState"] != "shutdown" for t in pending)

    def wait_until_turned_down(self, name):
        wait_for(lambda: self.is_turned_down(name), f"the scheduler to turn {name} down")

    def remove(self, *names):
        """Returns once their tasks hold nothing. With no names, it removes every service."""
        services = [s for s in self.api.services() if s["Spec"]["Name"] in names or not names]
        for service in services:
            self.api.remove_service(service["ID"])

        def hold_nothing():
            left = {service["ID"] for service in self.api.services()}
            tasks = (task for task in self.api.tasks() if task["ServiceID"] not in left)
            return not any(task.get("NodeID") for task in tasks if not _has_ended(task))

        wait_for(hold_nothing, "the removed services' tasks to end")


def _has_ended(task):
    return task["Status"]["State"] in ("pending", "complete", "shutdown", "failed", "rejected")
