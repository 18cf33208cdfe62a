"""`make soak`. Needs root, as the node tests do."""

import json
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TextIO

import click

from rig.host import why_unfit
from soak.lanes import title
from soak.node import faults as node_faults
from soak.node import run as node_run
from soak.node import summary as node_summary
from soak.plan import Plan
from soak.swarm import faults as swarm_faults
from soak.swarm import run as swarm_run
from soak.swarm import summary as swarm_summary


class _Scene(NamedTuple):
    faults: list[str]
    soak: Callable[[Plan, Callable[[str], None]], Any]
    summary: Callable[[Any], str]
    has_old_node: bool = False


_SCENES = {
    "node": _Scene(
        [title(fault.inject) for fault in node_faults.FAULTS], node_run.soak, node_summary.summary
    ),
    "swarm": _Scene(
        list(map(title, swarm_faults.FAULTS)), swarm_run.soak, swarm_summary.summary, True
    ),
}
_FAULT = click.Choice([fault for scene in _SCENES.values() for fault in scene.faults])
_COUNT, _AMOUNT = click.IntRange(min=0), click.FloatRange(min=0)


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.option("--scene", "scenes", multiple=True, type=click.Choice(list(_SCENES)), help="Only it.")
@click.option("--minutes", type=_AMOUNT, default=0, help="Run each scene at least this long.")
@click.option("--starts", type=_COUNT, default=2500, help="Start at least this many tasks in each.")
@click.option("--seed", default=Plan.seed, help="Decides the order of faults and tasks.")
@click.option("--lanes", type=click.IntRange(0, 12), default=Plan.lanes, help="Services at once.")
@click.option("--patience", default=Plan.patience, help="Seconds that the agent has for anything.")
@click.option("--tolerance", type=_AMOUNT, default=Plan.tolerance, help="Seconds, in the history.")
@click.option("--fault", "faults", multiple=True, type=_FAULT, help="Only it, in its scene.")
@click.option("--log", type=click.File("w", lazy=False), help="Keep the agents' logs in this file.")
def main(scenes: tuple[str, ...], minutes: float, log: TextIO | None, **more: Any) -> None:
    """Churn tasks on test nodes, inject faults, and hold what the agent says against the truth."""
    plan = Plan(seconds=minutes * 60, **more)
    chosen = [name for name in scenes or _SCENES if any(map(plan.includes, _SCENES[name].faults))]
    if not chosen:
        raise click.UsageError("That scene has none of those faults. Leave out --scene.")
    needs_old = any(_SCENES[name].has_old_node for name in chosen)
    if reason := why_unfit() or why_unfit(old=needs_old):
        raise click.ClickException(reason)
    has_failed = False
    for name in chosen:
        outcome = _SCENES[name].soak(plan, lambda line: click.echo(line, err=True))
        if log:
            log.writelines(f"{json.dumps(entry.fields)}\n" for entry in outcome.log)
        click.echo(f"## The {name}\n\n{_SCENES[name].summary(outcome)}\n")
        has_failed |= bool(outcome.problems)
    sys.exit(1 if has_failed else 0)


if __name__ == "__main__":
    main()
