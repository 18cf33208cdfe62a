"""One service from all the files that have it.

Docker appends lists, and lets a later scalar replace an earlier one unless it is 0 or empty.
Only `replicas` can be set back to 0.
"""

from collections.abc import Sequence

from agent.cluster.records import Needs
from agent.stack.records import ABSENT, GpuRequest, StackService, Value
from agent.stack.rules import parse
from agent.stack.rules.asks import RESERVATIONS
from agent.stack.rules.environment import Variables

_PLACEMENT = ("deploy", "placement")


def overlaid(
    name: str, layers: Sequence[Value], asks: Sequence[GpuRequest], variables: Variables
) -> StackService:
    constraints = appended(layers, *_PLACEMENT, "constraints")
    replicas = (layer.at("deploy", "replicas") for layer in reversed(layers))
    limit = last_set(layers, *_PLACEMENT, "max_replicas_per_node")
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
            resources=_resources(asks),
            nano_cpus=parse.nano_cpus(last_set(layers, *RESERVATIONS, "cpus").text) or 0,
            memory_bytes=parse.size_in_bytes(last_set(layers, *RESERVATIONS, "memory").text) or 0,
            constraints=tuple(each.text for each in constraints),
            max_per_node=max(0, parse.whole_number(limit) or 0),
        ),
        asks=tuple(asks),
        variables=variables,
        devices=appended(layers, "devices"),
        layers=tuple(layers),
    )


def replicas_of(service: StackService) -> int:
    count = parse.whole_number(service.replicas)
    return 1 if count is None else count


def appended(layers: Sequence[Value], *keys: str) -> tuple[Value, ...]:
    return tuple(item for layer in layers for item in layer.at(*keys).items)


def last_set(layers: Sequence[Value], *keys: str) -> Value:
    for layer in reversed(layers):
        value = layer.at(*keys)
        is_zero = value.text == "0" and keys[-1] != "cpus"  # which Docker keeps as text
        if value.text and not is_zero:
            return value
    return ABSENT


def _resources(asks: Sequence[GpuRequest]) -> dict[str, int]:
    """Swarm tests each entry of a kind against the node by itself, so the largest decides.

    Entries that Docker rejects count as they were meant, so that one fault hides no other.
    """
    resources: dict[str, int] = {}
    for ask in asks:
        if ask.kind:
            resources[ask.kind] = max(resources.get(ask.kind, 0), ask.count or 0)
    return resources


def _restart_condition(layers: Sequence[Value]) -> str:
    """Without a policy, Docker goes by Compose's `restart`, but does not honour its "no"."""
    if any(layer.at("deploy", "restart_policy").exists for layer in layers):
        return last_set(layers, "deploy", "restart_policy", "condition").text or "any"
    return "on-failure" if last_set(layers, "restart").text.startswith("on-failure") else "any"
