"""Turns a manager's JSON into records. Environments, commands and secrets stop here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agent.cluster.records import (
    Amount,
    Mode,
    Needs,
    Platform,
    RestartPolicy,
    Service,
    Swarm,
    SwarmNode,
    Task,
)
from agent.host.docker.membership import host_of
from agent.host.docker.runtime_errors import without_secrets
from agent.util.durations import parse_timestamp

Json = Mapping[str, Any]

_MAX_ERROR = 1000
_MODES: dict[str, Mode] = {
    "Replicated": "replicated",
    "Global": "global",
    "ReplicatedJob": "replicated-job",
    "GlobalJob": "global-job",
}


def swarm(
    nodes: Iterable[Json], services: Sequence[Json], tasks: Iterable[Json], taken_at: float
) -> Swarm:
    """Builds a `Swarm` from Docker's lists of nodes, services and tasks, and sorts each."""
    specs = {service["ID"]: service["Spec"] for service in services}
    records = (_task(task, specs.get(task.get("ServiceID"), {})) for task in tasks)
    return Swarm(
        tuple(sorted(map(_node, nodes), key=lambda node: (node.hostname, node.id))),
        tuple(sorted(map(_service, services), key=lambda service: service.name)),
        tuple(sorted(records, key=lambda task: (task.created_at, task.id))),
        taken_at,
    )


def _at(document: Json, *keys: str) -> Json:
    """Returns a nested object, or {}: Docker leaves out, or sends as null, whatever is empty."""
    for key in keys:
        document = document.get(key) or {}
    return document


def _node(node: Json) -> SwarmNode:
    description, status = _at(node, "Description"), _at(node, "Status")
    resources, as_manager = _at(description, "Resources"), _at(node, "ManagerStatus")
    ip = status.get("Addr", "")
    return SwarmNode(
        id=node["ID"],
        hostname=description.get("Hostname") or node["ID"],
        address=host_of(as_manager.get("Addr", "")) or ("" if ip == "0.0.0.0" else ip),
        ip=ip,
        role=node["Spec"].get("Role", "worker"),
        leader=bool(as_manager.get("Leader")),
        availability=node["Spec"].get("Availability", "active"),
        state=status.get("State", "unknown"),
        engine_version=_at(description, "Engine").get("EngineVersion", ""),
        platform=_platform(_at(description, "Platform")),
        labels=dict(_at(node, "Spec", "Labels")),
        engine_labels=dict(_at(description, "Engine", "Labels")),
        nano_cpus=resources.get("NanoCPUs", 0),
        memory_bytes=resources.get("MemoryBytes", 0),
        resources=_amounts(resources.get("GenericResources") or ()),
        updated_at=parse_timestamp(node.get("UpdatedAt", "")),
    )


def _service(service: Json) -> Service:
    spec, update = service["Spec"], _at(service, "UpdateStatus")
    mode = next((key for key in _MODES if key in _at(spec, "Mode")), "Replicated")
    size = _at(spec, "Mode", mode)
    rolls_back = update.get("State", "").startswith("rollback")
    order = _at(spec, "RollbackConfig" if rolls_back else "UpdateConfig").get("Order")
    return Service(
        id=service["ID"],
        name=spec["Name"],
        needs=_needs(_at(spec, "TaskTemplate"), _at(spec, "EndpointSpec").get("Ports") or ()),
        mode=_MODES[mode],
        replicas=size.get("Replicas", size.get("MaxConcurrent")),
        labels=dict(_at(spec, "Labels")),
        container_labels=dict(_at(spec, "TaskTemplate", "ContainerSpec", "Labels")),
        version=service["Version"]["Index"],
        created_at=parse_timestamp(service.get("CreatedAt", "")),
        updated_at=parse_timestamp(service.get("UpdatedAt", "")),
        was_updated="PreviousSpec" in service,
        start_first=order == "start-first",
        update_state=update.get("State", ""),
        update_started_at=parse_timestamp(update.get("StartedAt", "")),
        restart=_restart_policy(_at(spec, "TaskTemplate")),
    )


def _task(task: Json, service_spec: Json) -> Task:
    spec, status = _at(task, "Spec"), _at(task, "Status")
    container = _at(status, "ContainerStatus")
    service_id, node_id = task.get("ServiceID", ""), task.get("NodeID", "")
    # A task tells its ports only once it runs; until then they are those of its service.
    ports = _at(status, "PortStatus").get("Ports") or _at(service_spec, "EndpointSpec").get("Ports")
    # Docker names slot 0 after its node, even in a replicated job, and so do the nodes' agents.
    suffix = task.get("Slot") or node_id or 0
    return Task(
        id=task["ID"],
        service_id=service_id,
        name=f"{service_spec.get('Name', service_id)}.{suffix}",
        slot=task.get("Slot", 0),
        node_id=node_id,
        state=status.get("State", "new"),
        desired_state=task.get("DesiredState", ""),
        needs=_needs(spec, ports or ()),
        assigned=_amounts(task.get("GenericResources") or ()),
        error=_error(status.get("Err", ""), spec),
        container_id=container.get("ContainerID", ""),
        exit_code=container.get("ExitCode"),
        created_at=parse_timestamp(task.get("CreatedAt", "")),
        state_since=parse_timestamp(status.get("Timestamp", "")),
        outdated=_but_placement(spec) != _but_placement(_at(service_spec, "TaskTemplate")),
        restart=_restart_policy(spec),
        force_update=spec.get("ForceUpdate", 0),
        is_global=any(key.startswith("Global") for key in _at(service_spec, "Mode")),
    )


def _restart_policy(template: Json) -> RestartPolicy:
    policy = _at(template, "RestartPolicy")
    return RestartPolicy(policy.get("Condition") or "any", policy.get("MaxAttempts") or 0)


def _but_placement(template: Json) -> Json:
    """Returns a task template without its placement and runtime, for comparison.

    Swarm keeps a task whose placement alone has changed, if its node still qualifies.
    """
    return {key: value for key, value in template.items() if key not in ("Placement", "Runtime")}


def _error(text: str, template: Json) -> str:
    if not text:
        return ""
    container = _at(template, "ContainerSpec")
    environment = dict(entry.partition("=")[::2] for entry in container.get("Env") or ())
    program = (container.get("Command") or container.get("Args") or [""])[0]
    return without_secrets(text, environment, program)[:_MAX_ERROR]


def _needs(template: Json, ports: Iterable[Json]) -> Needs:
    reserved, placement = _at(template, "Resources", "Reservations"), _at(template, "Placement")
    amounts = _amounts(reserved.get("GenericResources") or ())
    return Needs(
        resources={kind: amount.count for kind, amount in amounts.items() if not amount.values},
        named=tuple(f"{kind}={v}" for kind, amount in amounts.items() for v in amount.values),
        nano_cpus=reserved.get("NanoCPUs", 0),
        memory_bytes=reserved.get("MemoryBytes", 0),
        constraints=tuple(placement.get("Constraints") or ()),
        platforms=tuple(map(_platform, placement.get("Platforms") or ())),
        host_ports=tuple(
            f"{port['PublishedPort']}/{port.get('Protocol', 'tcp')}"
            for port in ports
            if port.get("PublishMode") == "host" and port.get("PublishedPort")
        ),
        max_per_node=placement.get("MaxReplicas", 0),
    )


def _platform(platform: Json) -> Platform:
    return Platform(platform.get("OS", ""), platform.get("Architecture", ""))


def _amounts(entries: Iterable[Json]) -> dict[str, Amount]:
    amounts: dict[str, Amount] = {}
    for entry in entries:
        if named := entry.get("NamedResourceSpec"):
            kind = named.get("Kind", "")
            values = (*amounts.get(kind, Amount()).values, named.get("Value", ""))
            amounts[kind] = Amount(len(values), values)
        elif counted := entry.get("DiscreteResourceSpec"):
            amounts.setdefault(counted.get("Kind", ""), Amount(counted.get("Value", 0)))
    return amounts
