"""Asks the agents of a swarm's nodes for their documents. What is not a good answer is unknown."""

import ipaddress
import json
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Literal, cast
from urllib.parse import urlencode

from agent.allocation.formats import Fate
from agent.cluster.agent_documents import CHECKS
from agent.cluster.many_gets import Failure, Reply, get_all
from agent.cluster.records import AgentAnswer, AgentGpu, GpuHolder, SwarmNode
from agent.config.schema import Config
from agent.host.token_file import TokenDeniedError, read_token
from agent.status.records import ContainerJson, GpuJson, ServedStatus
from agent.util.durations import format_duration, parse_timestamp
from agent.util.errors import NoAnswerError

STATUS_PATIENCE = 2.0
FATES_PATIENCE = 4.0
USAGE_PATIENCE = 15.0
# Beyond its interval. A turn of the loop may wait for Docker several times.
_STALLED_AFTER = 15.0
_LONGEST_REST = 60.0  # of the loop, whatever its interval
_MAX_NAME = 64


def ask_agents(nodes: Iterable[SwarmNode], config: Config) -> dict[str, AgentAnswer]:
    """Asks each node's agent for its status, and returns an answer for each node, by id.

    Each agent gets 2 s, and all together get 4 s. Raises ConfigError for a bad token file, and
    nothing else.
    """
    answers = _ask(nodes, config, "/status", STATUS_PATIENCE)
    return {
        node_id: _with_gpus(cast(ServedStatus, answer.document)) if answer.state == "ok" else answer
        for node_id, answer in answers.items()
    }


def ask_usage(
    nodes: Iterable[SwarmNode],
    config: Config,
    route: Literal["usage", "history"],
    query: Mapping[str, str],
) -> dict[str, AgentAnswer]:
    """Asks each node's agent for its `usage` or `history`, and returns the answers by node id.

    An answer's `document` is that of the node's own command. It raises as `ask_agents` does.
    """
    return _ask(nodes, config, f"/{route}?{urlencode(query)}", USAGE_PATIENCE)


def ask_fates(manager: SwarmNode, config: Config, target: str) -> dict[str, Fate]:
    """Puts a worker's question to one manager's agent. Raises NoAnswerError, or ConfigError."""
    answer = _ask([manager], config, target, FATES_PATIENCE)[manager.id]
    if answer.state != "ok":
        lead = "" if manager.address in answer.problem else f"Manager {manager.address}: "
        raise NoAnswerError(f"{lead}{answer.problem}", "Check the agent on that manager.")
    return dict(answer.document["tasks"])


def _ask(
    nodes: Iterable[SwarmNode],
    config: Config,
    target: str,
    patience: float,
) -> dict[str, AgentAnswer]:
    nodes, port = list(nodes), config.cluster.port
    if config.cluster.token_file is None:
        return _none_asked(nodes, "cluster.token_file is not set.")
    try:
        token = read_token(config.cluster.token_file)
    except TokenDeniedError as error:
        return _none_asked(nodes, str(error))
    obstacles = {node.id: _obstacle(node) for node in nodes}
    addresses = {node.address for node in nodes if not obstacles[node.id]}
    replies = get_all(addresses, port, target, token, patience)
    return {
        node.id: AgentAnswer("unreachable", obstacles[node.id])
        if obstacles[node.id]
        else _check(node, port, replies[node.address], target.partition("?")[0])
        for node in nodes
    }


def _none_asked(nodes: Iterable[SwarmNode], why: str) -> dict[str, AgentAnswer]:
    return {node.id: AgentAnswer("none", why) for node in nodes}


def _obstacle(node: SwarmNode) -> str:
    """Says why the token must not be sent to the node, or returns an empty string."""
    if node.state == "down":  # its address may be another machine's by now
        return "Swarm says that the node is down."
    try:
        is_usable = not ipaddress.ip_address(node.address).is_unspecified
    except ValueError:
        is_usable = False
    return "" if is_usable else "Swarm knows no IP address for the node."


def _check(node: SwarmNode, port: int, reply: Reply | Failure, route: str) -> AgentAnswer:
    """Turns a reply into an answer, which is `ok` only for a valid document from that node.

    No problem quotes an error that the other side sent, as that could echo the token.
    """
    where = f"Port {port} of {node.address}"
    if isinstance(reply, Failure):
        return AgentAnswer("unreachable", f"{where} {reply.why}.")
    if reply.status == HTTPStatus.UNAUTHORIZED:
        return AgentAnswer("refused", "Its agent does not accept this token.")
    if reply.status != HTTPStatus.OK:
        return AgentAnswer("unreachable", f"{where} answered with HTTP {reply.status}.")
    if reply.body.startswith(b"# HELP swarm_gpu_agent_"):
        problem = "Its agent serves only metrics: it is older, or has no cluster.token_file."
        return AgentAnswer("refused", problem)
    try:
        document = json.loads(reply.body)
        CHECKS[route](document)
    except (ValueError, RecursionError):
        return AgentAnswer("unreachable", f"{where} sent no document that can be read.")
    # A worker knows no manager's name.
    if node.hostname and document["node"].lower() != node.hostname.lower():
        problem = f"{where} is the agent of another node, {document['node'][:_MAX_NAME]}."
        return AgentAnswer("unreachable", problem)
    return AgentAnswer("ok", document=document)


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
