"""Asks the agents of a swarm's nodes for their documents. What is not a good answer is unknown."""

import ipaddress
import json
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any, Literal, cast
from urllib.parse import urlencode

from agent.cluster import client, credentials, relay
from agent.cluster.agent_documents import CHECKS
from agent.cluster.client import Failure, Reply, Request, Results
from agent.cluster.records import AgentAnswer, AgentGpu, GpuHolder, Swarm, SwarmNode
from agent.config.schema import Config
from agent.model.snapshot import Membership
from agent.status.records import ContainerJson, GpuJson, ServedStatus
from agent.util.durations import format_duration, parse_timestamp
from agent.util.errors import AgentError, NoAnswerError

STATUS_PATIENCE = 2.0
MANAGER_PATIENCE = 4.0
USAGE_PATIENCE = 15.0
CHANGE_PATIENCE = 60.0  # a GPU that needs a cordon may well make NVML hang
# Beyond its interval. A turn of the loop may wait for Docker several times.
_STALLED_AFTER = 15.0
_LONGEST_REST = 60.0  # of the loop, whatever its interval
_MAX_ERROR = 400


def ask_agents(
    swarm: Swarm, config: Config, nodes: Iterable[SwarmNode] | None = None
) -> dict[str, AgentAnswer]:
    """Asks these nodes' agents, by default all, for their status, and returns the answers by id.

    Each agent gets 2 s, and all together get 4 s. Raises ConfigError for a bad token file, and
    nothing else.
    """
    request = Request("/status", STATUS_PATIENCE)
    answers = _ask(swarm.nodes if nodes is None else nodes, swarm.manager, config, request)
    return {
        node_id: _with_gpus(cast(ServedStatus, answer.document)) if answer.state == "ok" else answer
        for node_id, answer in answers.items()
    }


def ask_for(
    route: Literal["usage", "history", "doctor"],
    swarm: Swarm,
    config: Config,
    query: Mapping[str, str],
) -> dict[str, AgentAnswer]:
    """Asks every node's agent for the document of one of its commands, and returns them by id.

    It raises as `ask_agents` does.
    """
    request = Request(f"/{route}?{urlencode(query)}", USAGE_PATIENCE)
    return _ask(swarm.nodes, swarm.manager, config, request)


def change(
    route: Literal["cordon", "uncordon"],
    node: SwarmNode,
    swarm: Swarm,
    config: Config,
    query: Mapping[str, str],
) -> list[str]:
    """Has one node's agent make a change, and returns the lines to print. Raises AgentError."""
    target = f"/{route}?{urlencode(query, errors='replace')}"
    answer = _ask([node], swarm.manager, config, Request(target, CHANGE_PATIENCE, "POST"))[node.id]
    if answer.state == "ok":
        return list(answer.document["lines"])
    cause = f"{node.hostname}: {answer.problem}"
    if answer.document:  # it has declined, and said why
        raise AgentError(cause, "`swarm-gpu-agent cluster status` shows the node's GPUs.")
    raise NoAnswerError(cause, f"Run `swarm-gpu-agent {route}` on that node.")


def ask_manager(
    manager: SwarmNode, own: Membership, config: Config, target: str, method: str = "GET"
) -> Mapping[str, Any]:
    """Puts a node's request to one manager's agent. Raises NoAnswerError, or ConfigError."""
    answer = _ask([manager], own, config, Request(target, MANAGER_PATIENCE, method))[manager.id]
    if answer.state != "ok":
        lead = "" if manager.address in answer.problem else f"Manager {manager.address}: "
        raise NoAnswerError(f"{lead}{answer.problem}", "Check the agent on that manager.")
    return answer.document


def _ask(
    nodes: Iterable[SwarmNode], own: Membership, config: Config, request: Request
) -> dict[str, AgentAnswer]:
    nodes = list(nodes)
    obstacles = {node.id: _obstacle(node) for node in nodes}
    addresses = {node.id: node.address for node in nodes if not obstacles[node.id]}
    try:
        results = _send(addresses, own, config, request) if nodes else {}
    except NoAnswerError as error:
        return {node.id: AgentAnswer("none", str(error)) for node in nodes}
    route = request.target.partition("?")[0]
    return {
        node_id: AgentAnswer("unreachable", obstacle)
        if obstacle
        else _check(results[node_id], route)
        for node_id, obstacle in obstacles.items()
    }


def _send(
    addresses: Mapping[str, str], own: Membership, config: Config, request: Request
) -> Results:
    """Sends with this node's key, else through its daemon, else with the token."""
    proof = credentials.with_key(own, config)
    if proof is None and (relayed := relay.ask(own.node_id, addresses, request)) is not None:
        return relayed
    proof = proof or credentials.with_token(own, config)
    return client.send_all(addresses, config.cluster.port, request, proof)


def _obstacle(node: SwarmNode) -> str:
    """Says why the node cannot be asked, or returns an empty string."""
    if node.state == "down":  # its address may be another machine's by now
        return "Swarm says that the node is down."
    try:
        is_usable = not ipaddress.ip_address(node.address).is_unspecified
    except ValueError:
        is_usable = False
    return "" if is_usable else "Swarm knows no IP address for the node."


def _check(reply: Reply | Failure, route: str) -> AgentAnswer:
    """Turns a reply into an answer, which is `ok` only for a valid document of that route."""
    if isinstance(reply, Failure):
        return AgentAnswer("unreachable", reply.why)
    if reply.status == HTTPStatus.UNAUTHORIZED:
        return AgentAnswer("refused", "Its agent does not accept this token.")
    try:
        document = json.loads(reply.body)
        CHECKS[route if reply.status == HTTPStatus.OK else "error"](document)
    except (ValueError, RecursionError):
        problem = f"It answered with HTTP {reply.status}, and no document that can be read."
        return AgentAnswer("unreachable", problem)
    if reply.status == HTTPStatus.OK:
        return AgentAnswer("ok", document=document)
    error = document["error"][:_MAX_ERROR]
    is_refusal = reply.status == HTTPStatus.FORBIDDEN
    return AgentAnswer("refused" if is_refusal else "unreachable", error, document={"error": error})


def _with_gpus(status: ServedStatus) -> AgentAnswer:
    if status["age_seconds"] > min(status["interval_seconds"], _LONGEST_REST) + _STALLED_AFTER:
        age = format_duration(status["age_seconds"])
        return AgentAnswer("unreachable", f"Its agent has stalled: its last scan was {age} ago.")
    holders: dict[str, list[GpuHolder]] = {}
    for container in status["containers"]:
        used = () if container["exempt"] else container["used"] or ()
        for uuid in {*(container["assigned"] or ()), *used}:
            holders.setdefault(uuid, []).append(_holder(container))
    return AgentAnswer(
        "ok",
        status=status,
        gpus=tuple(_gpu(gpu, holders.get(gpu["uuid"], ())) for gpu in status["gpus"]),
        scores=tuple(
            tuple(gpu["link_scores"].get(peer["uuid"], 0) for peer in status["gpus"])
            for gpu in status["gpus"]
        ),
        by_topology=status["by_topology"],
        waiting={task["task_id"]: task["reason"] for task in status.get("waiting", ())},
    )


def _gpu(gpu: GpuJson, holders: Iterable[GpuHolder]) -> AgentGpu:
    return AgentGpu(
        uuid=gpu["uuid"],
        number=gpu["number"],
        name=gpu["name"],
        kind=gpu["kind"],
        state=gpu["state"],
        memory_bytes=gpu["memory_bytes"],
        memory_used_bytes=gpu["memory_used_bytes"],
        utilization=gpu["utilization"],
        holders=tuple(holders),
        for_lease=gpu["for_lease"],
        health=gpu.get("health"),
    )


def _holder(container: ContainerJson) -> GpuHolder:
    return GpuHolder(
        container=container["id"],
        name=container["task"] or container["name"],
        service=container["service"],
        stack=container["stack"],
        owner=container["owner"],
        gpu_memory_bytes=container["gpu_memory_bytes"],
        held_since=parse_timestamp(container["held_since"]) if container["held_since"] else None,
        idle_seconds=container["idle_seconds"],
    )
