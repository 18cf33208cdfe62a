"""Puts a job in line, or says why it cannot go there."""

import re
import secrets
from dataclasses import replace
from http import HTTPStatus

import docker

from agent.cluster.agents import ask_agents
from agent.cluster.records import Answers, Swarm
from agent.cluster.swarm import nodes_from
from agent.config.schema import Config
from agent.host.docker.membership import membership
from agent.host.docker.runtime_errors import without_secrets
from agent.jobs import spec, store
from agent.jobs.records import MAX_QUEUED, Program, Request
from agent.jobs.rules.pools import why_never
from agent.util.errors import AgentError


def check(api: docker.APIClient, config: Config, request: Request) -> str:
    """Raises AgentError if the job could never run. Returns a warning if nothing would start it."""
    info = api.info()
    swarm = replace(nodes_from(api), manager=membership(info))
    answers = ask_agents(swarm, config, [n for n in swarm.nodes if n.resources or n.leader])
    if never := why_never(request, swarm, answers):
        raise AgentError(*never)
    orchestration = info["Swarm"].get("Cluster", {}).get("Spec", {}).get("Orchestration", {})
    if orchestration.get("TaskHistoryRetentionLimit") in (0, 1):
        raise AgentError(
            "This swarm keeps too few old tasks, so a job's output and exit code could be lost.",
            "Run `docker swarm update --task-history-limit 2`. Docker's default is 5.",
        )
    waiting = sum(not store.is_let_go(each) for each in store.open_services(api))
    if waiting >= MAX_QUEUED:
        raise AgentError(
            f"The line is full: {waiting} jobs wait, and it takes {MAX_QUEUED}.",
            "Try again when some have started, or cancel some.",
        )
    return leader_warning(swarm, answers)


def leader_warning(swarm: Swarm, answers: Answers) -> str:
    """Says that the leader's agent does not answer, or returns "" if it does."""
    leader = next((node for node in swarm.nodes if node.leader), None)
    if leader is None or leader.id not in answers or answers[leader.id].state == "ok":
        return ""
    return (
        f"No agent answers on the leader, {leader.hostname}, and no job starts without one. "
        f"{answers[leader.id].problem} Run `swarm-gpu-agent install` on every manager."
    )


def submit(api: docker.APIClient, request: Request, program: Program, name: str | None) -> str:
    """Creates the job under that name, or else a new one, and returns the name."""
    stem = re.sub(r"[^a-z0-9]+", "-", request.owner.lower()).strip("-")[:24] or "job"
    chosen = name or f"{stem}-{secrets.token_hex(4)}"
    try:
        spec.create(api, chosen, request, program)
    except docker.errors.APIError as error:
        if error.status_code == HTTPStatus.CONFLICT:
            raise AgentError(
                f"A job or service is named {chosen} already.",
                f"Choose another --name. Once it is over, `docker service rm {chosen}` frees it.",
            ) from None
        if not error.is_client_error():
            raise
        said = without_secrets(str(error.explanation), program.environment)
        words = said.rpartition("desc = ")[2]
        raise AgentError(f"Docker refused the job: {words}.", "Correct its options.") from None
    return chosen
