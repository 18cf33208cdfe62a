"""Withholding: reads no more of the swarm than a plan needs, and carries the plan out."""

from collections.abc import Callable, Iterable

import docker

from agent.cluster import placeholders
from agent.cluster.agents import ask_agents
from agent.cluster.rules import withhold
from agent.cluster.withholding_records import (
    AddImage,
    AddPlaceholder,
    RemoveImage,
    RemovePlaceholder,
    Withholding,
    WithholdingStep,
)
from agent.config.schema import Config


def plan(api: docker.APIClient, config: Config) -> Withholding:
    swarm = placeholders.with_nodes(api, placeholders.read(api))
    answers = ask_agents(withhold.nodes_to_ask(swarm), config)
    swarm = placeholders.with_tasks_on(api, swarm, withhold.nodes_in_question(swarm, answers))
    return withhold.plan_withholding(swarm, answers)


def carry_out(
    api: docker.APIClient,
    steps: Iterable[WithholdingStep],
    tell: Callable[[WithholdingStep], None],
    dry_run: bool = False,
) -> None:
    """Tells of each step once it is taken, and stops at the first that fails."""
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
