"""`make soak`. Needs root, as the node tests do."""

import math
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from rig.host import why_unfit
from soak import host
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


_SCENES = {
    "swarm": _Scene(list(map(title, swarm_faults.FAULTS)), swarm_run.soak, swarm_summary.summary),
    "node": _Scene(
        [title(fault.inject) for fault in node_faults.FAULTS], node_run.soak, node_summary.summary
    ),
}
_FAULT = click.Choice([fault for scene in _SCENES.values() for fault in scene.faults])
_COUNT, _AMOUNT = click.IntRange(min=0), click.FloatRange(min=0)
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.option("--scene", "scenes", multiple=True, type=click.Choice(list(_SCENES)), help="Only it.")
@click.option("--starts", type=_COUNT, default=10_000, help="Start this many tasks in each scene.")
@click.option("--minutes", type=_AMOUNT, default=math.inf, help="Wind each scene down after this.")
@click.option("--seed", default=Plan.seed, help="Decides the order of faults and tasks.")
@click.option("--lanes", type=click.IntRange(0, 24), default=0, help="Services at once.")
@click.option("--patience", default=Plan.patience, help="Seconds that the agent has for anything.")
@click.option("--slack", type=_AMOUNT, default=Plan.slack, help="Seconds that a timer may be late.")
@click.option("--pace", type=_AMOUNT, default=Plan.pace, help="Multiplies the swarm's rests.")
@click.option("--fault", "faults", multiple=True, type=_FAULT, help="Only it, in its scene.")
def main(scenes: tuple[str, ...], minutes: float, **more: Any) -> None:
    """Churn tasks on test nodes, inject faults, and hold the agent against the truth."""
    plan = Plan(seconds=minutes * 60, **more)
    chosen = [name for name in scenes or _SCENES if any(map(plan.includes, _SCENES[name].faults))]
    if not chosen:
        raise click.UsageError("That scene has none of those faults. Leave out --scene.")
    if reason := why_unfit():
        raise click.ClickException(reason)

    def wind_down(reason: str) -> None:
        plan.stop.set()
        click.echo(f"{reason} Winding down.")

    def on_signal(_number: int, _frame: object) -> None:
        for each in _SIGNALS:
            signal.signal(each, signal.default_int_handler)
        wind_down("Interrupted. A second signal ends the run without a verdict.")

    for each in _SIGNALS:
        signal.signal(each, on_signal)
    has_failed = False
    with host.guarded(wind_down):
        for name in chosen:
            outcome = _SCENES[name].soak(plan, click.echo)
            click.echo(f"\n## The {name}\n\n{_SCENES[name].summary(outcome)}\n")
            has_failed |= bool(outcome.problems)
            if plan.stop.is_set():
                break
    sys.exit(1 if has_failed else 0)


if __name__ == "__main__":
    main()
