"""Gathers the documents of `cluster usage` and `cluster history` from the nodes' agents.

Each needs only the swarm's nodes. One that is not counted is named in the document's `missing`.
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from agent.cluster.agents import ask_for
from agent.cluster.records import AgentAnswer, Answers, Swarm, SwarmNode
from agent.cluster.rules.usage import MAX_ROWS, coverage, history_rows, usage_rows
from agent.config.schema import Config
from agent.model.documents import SCHEMA, Document, timestamp
from agent.usage.documents import optional_timestamp
from agent.usage.rules.moments import start_of_history

_MAX_PAGES = 100  # of one node, at about 7,000 names each; any others keep their shared row
_TOO_OLD = "Its agent cannot end a period at --until. Upgrade it."


def gather_usage(
    swarm: Swarm, config: Config, by: str, *, since: float | None = None, until: float | None = None
) -> Document:
    """Returns the GPU-hours of all nodes, summed by service, stack, owner or GPU."""
    query = {"by": by} | _moments(since=since, until=until)
    first = _ask("usage", swarm, config, query)
    answers = {
        node.id: _with_later_pages(first[node.id], node, swarm, config, query)
        for node in swarm.nodes
    }
    return {
        "schema": SCHEMA,
        "since": optional_timestamp(since),
        "until": optional_timestamp(until),
        "by": by,
        "rows": usage_rows(swarm, answers, by),
        **coverage(swarm, answers),
    }


def gather_history(
    swarm: Swarm,
    config: Config,
    *,
    since: float | None = None,
    until: float | None = None,
    at: float | None = None,
    gpu: str | None = None,
    most: int = MAX_ROWS,
) -> Document:
    """Returns the latest `most` holds, and as many events, of all nodes; by default of a day."""
    start = start_of_history(since, until, time.time()) if at is None else at
    query = _moments(since=start, until=until) if at is None else _moments(at=at)
    answers = _ask("history", swarm, config, query | ({"gpu": gpu} if gpu else {}))
    return {
        "schema": SCHEMA,
        "since": timestamp(start),
        "until": optional_timestamp(until),
        "at": optional_timestamp(at),
        **history_rows(swarm, answers, most),
        **coverage(swarm, answers),
        "knows_gpu": any(answer.document.get("knows_gpu") for answer in answers.values()),
    }


def _moments(**moments: float | None) -> dict[str, str]:
    """Writes those that are given so that they are the same for every node, in any time zone."""
    return {name: f"@{at:.3f}" for name, at in moments.items() if at is not None}


def _ask(
    route: Literal["usage", "history"], swarm: Swarm, config: Config, query: Mapping[str, str]
) -> Answers:
    answers = ask_for(route, swarm, config, query)
    if "until" in query:
        refusal = AgentAnswer("unreachable", _TOO_OLD, document={"error": _TOO_OLD})
        answers |= {key: refusal for key, answer in answers.items() if _lacks_until(answer)}
    return answers


def _lacks_until(answer: AgentAnswer) -> bool:
    """Tells whether an agent has ignored `until`, or refused it as release 0.2.0 does."""
    if answer.state == "ok":
        return not answer.document.get("until")
    return answer.problem.startswith("The parameters of")


def _with_later_pages(
    answer: AgentAnswer, node: SwarmNode, swarm: Swarm, config: Config, query: Mapping[str, str]
) -> AgentAnswer:
    """Asks for the names that did not fit, in place of the last row, which has their sum."""
    if answer.state != "ok":
        return answer
    page, rows = answer.document, list(answer.document["rows"])
    for _ in range(_MAX_PAGES):
        if not page.get("next"):
            break
        alone = replace(swarm, nodes=(node,))
        later = _ask("usage", alone, config, {**query, "from": page["next"]})[node.id]
        if later.state != "ok":
            return replace(later, document={"error": later.problem})
        page = later.document
        rows[-1:] = page["rows"]
    return replace(answer, document={**answer.document, "rows": rows})
