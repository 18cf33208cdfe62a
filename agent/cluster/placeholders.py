"""Reads, creates and removes placeholders and their image through Docker's API.

A placeholder is a service whose task holds a reservation and runs nothing. The first task fails
before any runtime is called, as its image has no such user. Its replacement is made ready at once,
and then waits out the restart delay with its reservation held.
"""

import contextlib
import io
import tarfile
import time
from collections.abc import Collection
from dataclasses import replace

import docker

from agent.cluster import swarm_json
from agent.cluster.records import WITHHELD_LABEL, Swarm
from agent.cluster.withholding_records import TRIES_LABEL, AddPlaceholder
from agent.model.snapshot import Membership

# dockerd tries a pull for each task. Nothing can listen on port 0, so that ends at once.
_REPOSITORY, _TAG = "localhost:0/swarm-gpu-agent/placeholder", "1"
IMAGE = f"{_REPOSITORY}:{_TAG}"
_RESTART_DELAY = 10 * 365 * 86400 * 10**9  # ten years, in nanoseconds


def own_node_id(api: docker.APIClient) -> str:
    """Returns this node's id if it is a manager, and otherwise an empty string."""
    swarm = api.info().get("Swarm") or {}
    return str(swarm["NodeID"]) if swarm.get("ControlAvailable") else ""


def leads(api: docker.APIClient, own: Membership | None) -> bool:
    """Tells whether this node is the swarm's leading manager now."""
    if own is None or not own.is_manager:
        return False
    return bool((api.inspect_node(own.node_id).get("ManagerStatus") or {}).get("Leader"))


def read(api: docker.APIClient) -> Swarm:
    """Reads the services that have a placeholder's label, without any nodes or tasks."""
    services = api.services(filters={"label": WITHHELD_LABEL})  # type: ignore[no-untyped-call]
    return swarm_json.swarm((), services, (), time.time())


def with_nodes(api: docker.APIClient, swarm: Swarm) -> Swarm:
    """Reads the nodes, and returns a copy of `swarm` that has them."""
    return replace(swarm, nodes=swarm_json.swarm(api.nodes(), (), (), 0).nodes)


def with_tasks_on(api: docker.APIClient, swarm: Swarm, node_ids: Collection[str]) -> Swarm:
    """Reads the tasks on these nodes, and returns a copy of `swarm` that has them."""
    if not node_ids:  # an empty filter would list every task
        return swarm
    tasks = api.tasks(filters={"node": list(node_ids)})  # type: ignore[no-untyped-call]
    return replace(swarm, tasks=swarm_json.swarm((), (), tasks, 0).tasks)


def add(api: docker.APIClient, step: AddPlaceholder) -> None:
    """Creates a placeholder service for one node.

    It is global, because the scheduler serves such tasks before all others that wait.
    """
    one = {"DiscreteResourceSpec": {"Kind": step.kind, "Value": 1}}
    constraints = [f"node.id=={step.node_id}"]
    if step.is_parked:
        constraints.append(f"node.id!={step.node_id}")
    task = {
        "ContainerSpec": {"Image": IMAGE, "Command": ["nothing"], "User": "gpu-withheld"},
        "Resources": {"Reservations": {"GenericResources": [one]}},
        "RestartPolicy": {"Condition": "any", "Delay": _RESTART_DELAY},
        "Placement": {"Constraints": constraints},
    }
    labels = {WITHHELD_LABEL: step.node_id, TRIES_LABEL: str(step.tries)}
    api.create_service(task, step.name, labels, {"Global": {}})  # type: ignore[no-untyped-call]


def remove(api: docker.APIClient, service_id: str) -> None:
    """Removes a placeholder service, unless it is gone already."""
    with contextlib.suppress(docker.errors.NotFound):
        api.remove_service(service_id)  # type: ignore[no-untyped-call]


def has_image(api: docker.APIClient) -> bool:
    """Tells whether this node has the placeholders' image."""
    try:
        api.inspect_image(IMAGE)  # type: ignore[no-untyped-call]
    except docker.errors.NotFound:
        return False
    return True


def is_image_used(api: docker.APIClient) -> bool:
    """Tells whether any container here, running or not, was made from the placeholders' image."""
    return bool(api.containers(all=True, quiet=True, filters={"ancestor": IMAGE}))


def add_image(api: docker.APIClient) -> None:
    """Creates the placeholders' image on this node by importing an empty archive."""
    no_files = io.BytesIO()
    tarfile.open(fileobj=no_files, mode="w").close()
    api.import_image_from_data(no_files.getvalue(), _REPOSITORY, _TAG)
    # An import tells of its failure only in its output, and this raises.
    api.inspect_image(IMAGE)  # type: ignore[no-untyped-call]


def remove_image(api: docker.APIClient, even_if_used: bool) -> None:
    """Removes the placeholders' image from this node, unless it is gone already."""
    with contextlib.suppress(docker.errors.NotFound):
        api.remove_image(IMAGE, force=even_if_used)
