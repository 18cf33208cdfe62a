"""Runs `cluster place`, which ranks nodes and can move a service to the best one."""

import json
from typing import Any

from agent.cluster.agents import ask_agents
from agent.cluster.mover import Mover
from agent.cluster.records import Swarm
from agent.cluster.rules.move import plan_move
from agent.cluster.rules.places import places_for, places_for_service
from agent.cluster.rules.service_names import service_named
from agent.cluster.scheduling_documents import describe, place_document
from agent.cluster.scheduling_records import GpuQuery, MoveStep, Ranking
from agent.cluster.scheduling_screens import print_places
from agent.cluster.swarm import read_swarm
from agent.config.schema import Config
from agent.util.errors import Exit
from agent.util.say import say


def show_places(config: Config, query: GpuQuery, *, as_json: bool) -> Exit:
    """Prints the nodes that fit a request for GPUs, best first."""
    swarm = read_swarm(config.docker)
    ranking = places_for(query, swarm, ask_agents(swarm, config))
    _print(place_document(ranking), as_json)
    return _exit_code(ranking)


def place_service(
    config: Config, name: str, *, apply: bool, interrupt: bool, timeout: float, as_json: bool
) -> Exit:
    """Ranks the nodes for a service and, with `apply`, moves it to the best one."""
    swarm = read_swarm(config.docker)
    service = service_named(name, swarm)
    answers = ask_agents(swarm, config)

    def plan(now: Swarm) -> list[MoveStep]:
        latest = service_named(service.name, now)
        ranking = places_for_service(latest, now, answers)
        return plan_move(latest, now, ranking, interrupt=interrupt, timeout=timeout)

    ranking, steps = places_for_service(service, swarm, answers), plan(swarm)
    _print(place_document(ranking, service, steps), as_json)
    if apply and steps:
        Mover(config, plan, lambda step: say(f"-> {describe(step)}", err=as_json)).carry_out(steps)
        say(f"{service.name} runs on {ranking.places[0].node.hostname}.", err=as_json)
    elif not as_json:
        for step in steps:
            say(f"With --apply, would {describe(step).rstrip('.')}.")
    return _exit_code(ranking)


def _print(document: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(document, indent=2), flush=True)
    else:
        print_places(document)


def _exit_code(ranking: Ranking) -> Exit:
    if ranking.why_none is None:
        return Exit.OK
    return Exit.FAILED if ranking.why_none.reason else Exit.UNKNOWN
