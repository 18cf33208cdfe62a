"""Merges one service from all the files that have it.

Docker appends lists, and lets a later scalar replace an earlier one unless it is 0 or empty. Only
`replicas` can be set back to 0.
"""

import posixpath
from collections.abc import Sequence

from agent.cluster.records import Needs
from agent.stack.records import ABSENT, GpuRequest, StackService, Value
from agent.stack.rules import parse
from agent.stack.rules.environment import Variables, about_gpus
from agent.stack.rules.gpu_requests import RESERVATIONS
from agent.stack.rules.shell import launch_of, words_of

_PLACEMENT = ("deploy", "placement")


def overlaid(
    name: str,
    layers: Sequence[Value],
    requests: Sequence[GpuRequest],
    environment: Variables,
) -> StackService:
    """Builds a service from its `layers`, which are its sections in each file, in order."""
    constraints = appended(layers, *_PLACEMENT, "constraints")
    replicas = (layer.at("deploy", "replicas") for layer in reversed(layers))
    limit = last_set(layers, *_PLACEMENT, "max_replicas_per_node")
    words = _last_words(layers, "entrypoint") + _last_words(layers, "command")
    return StackService(
        name=name,
        line=layers[0].line,
        image=last_set(layers, "image"),
        mode=last_set(layers, "deploy", "mode"),
        replicas=next((value for value in replicas if value.exists), ABSENT),
        restart_condition=_restart_condition(layers),
        update_order=last_set(layers, "deploy", "update_config", "order"),
        rollback_order=last_set(layers, "deploy", "rollback_config", "order"),
        constraints=constraints,
        needs=Needs(
            resources=_resources(requests),
            nano_cpus=parse.nano_cpus(last_set(layers, *RESERVATIONS, "cpus").text) or 0,
            memory_bytes=parse.size_in_bytes(last_set(layers, *RESERVATIONS, "memory").text) or 0,
            constraints=tuple(each.text for each in constraints),
            max_per_node=max(0, parse.whole_number(limit) or 0),
        ),
        requests=tuple(requests),
        variables=about_gpus(environment),
        devices=appended(layers, "devices"),
        launch=launch_of(words, environment, last_set(layers, "hostname")),
        layers=tuple(layers),
    )


def replicas_of(service: StackService) -> int:
    """Returns the service's `replicas`, or 1 if it gives no number."""
    count = parse.whole_number(service.replicas)
    return 1 if count is None else count


def mounts_of(service: StackService) -> dict[str, Value]:
    """Returns its `volumes` by target. A later file's mount replaces an earlier one there."""
    mounts = {}
    for mount in appended(service.layers, "volumes"):
        source, _, rest = mount.text.partition(":")
        target = mount.at("target").text or rest.partition(":")[0] or source
        mounts[posixpath.normpath(target)] = mount
    return mounts


def appended(layers: Sequence[Value], *keys: str) -> tuple[Value, ...]:
    """Joins the lists that the layers have at these keys."""
    return tuple(item for layer in layers for item in layer.at(*keys).items)


def last_set(layers: Sequence[Value], *keys: str) -> Value:
    """Returns the last layer's scalar at these keys that is neither empty nor 0, or `ABSENT`."""
    for layer in reversed(layers):
        value = layer.at(*keys)
        is_zero = value.text == "0" and keys[-1] != "cpus"  # which Docker keeps as text
        if value.text and not is_zero:
            return value
    return ABSENT


def _last_words(layers: Sequence[Value], key: str) -> list[Value]:
    """Returns the last `command` or `entrypoint`: these lists are replaced, not appended."""
    return next(filter(None, (words_of(layer.at(key)) for layer in reversed(layers))), [])


def _resources(requests: Sequence[GpuRequest]) -> dict[str, int]:
    """Returns the count that a task needs of each kind.

    Swarm tests each entry of a kind against the node by itself, so the largest decides. Entries
    that Docker rejects count as they were meant, so that one fault hides no other.
    """
    resources: dict[str, int] = {}
    for request in requests:
        if request.kind:
            resources[request.kind] = max(resources.get(request.kind, 0), request.count or 0)
    return resources


def _restart_condition(layers: Sequence[Value]) -> str:
    """Returns the condition on which Swarm restarts a task.

    Without a policy, Docker goes by Compose's `restart`, but does not honour its "no".
    """
    if any(layer.at("deploy", "restart_policy").exists for layer in layers):
        return last_set(layers, "deploy", "restart_policy", "condition").text or "any"
    return "on-failure" if last_set(layers, "restart").text.startswith("on-failure") else "any"
