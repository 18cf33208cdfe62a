"""Plans withholding from as little of the swarm as it needs, carries it out, and logs it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import docker
from typing_extensions import assert_never

from agent.cluster import placeholders
from agent.cluster.agents import ask_agents
from agent.cluster.rules import withhold
from agent.cluster.withholding_records import (
    AddImage,
    AddPlaceholder,
    Obstacle,
    RemoveImage,
    RemovePlaceholder,
    Withholding,
    WithholdingStep,
)
from agent.config.schema import Config
from agent.model.snapshot import Membership
from agent.util.log import log


def plan(api: docker.APIClient, config: Config, own: Membership) -> Withholding:
    """Reads the swarm, asks the agents, and plans a round of withholding. Call it on a manager."""
    swarm = replace(placeholders.with_nodes(api, placeholders.read(api)), manager=own)
    answers = ask_agents(swarm, config, withhold.nodes_to_ask(swarm))
    swarm = placeholders.with_tasks_on(api, swarm, withhold.nodes_in_question(swarm, answers))
    return withhold.plan_withholding(swarm, answers)


def carry_out(
    api: docker.APIClient,
    steps: Iterable[WithholdingStep],
    tell: Callable[[WithholdingStep], None],
    dry_run: bool = False,
) -> None:
    """Takes the steps in order, tells of each once it is taken, and stops at the first failure."""
    for step in steps:
        if not dry_run:
            _take(api, step)
        tell(step)


def _take(api: docker.APIClient, step: WithholdingStep) -> None:
    match step:
        case AddPlaceholder():
            placeholders.add(api, step)
        case RemovePlaceholder():
            placeholders.remove(api, step.service_id)
        case AddImage():
            placeholders.add_image(api)
        case RemoveImage():
            placeholders.remove_image(api, step.even_if_used)
        case _:
            assert_never(step)


def describe(step: WithholdingStep) -> str:
    """Says what a step does, in words that follow "Would"."""
    match step:
        case AddPlaceholder(name, hostname=node):
            return f"add the placeholder {name} on {node}"
        case RemovePlaceholder(name):
            return f"remove the placeholder {name}"
        case AddImage():
            return "add the placeholders' image"
        case RemoveImage():
            return "remove the placeholders' image"
        case _:
            assert_never(step)


def log_step(step: WithholdingStep) -> None:
    """Logs a step that was taken. Only a new placeholder is a warning."""
    match step:
        case AddPlaceholder(name, hostname=node, kind=kind, reason=reason):
            log.warning("placeholder_added", service=name, node=node, kind=kind, reason=reason)
        case RemovePlaceholder(name, hostname=node, reason=reason):
            log.info("placeholder_removed", service=name, node=node, reason=reason)
        case AddImage():
            log.info("placeholder_image_added")
        case RemoveImage():
            log.info("placeholder_image_removed")
        case _:
            assert_never(step)


def log_obstacle(obstacle: Obstacle) -> None:
    """Logs an obstacle as the warning `withholding_hindered`."""
    log.warning(
        "withholding_hindered", node=obstacle.hostname, message=obstacle.message, fix=obstacle.fix
    )
