"""`make soak`. Needs root, as the node tests do."""

import json
import sys
from typing import TextIO

import click

from benchmarks.soak.faults import FAULTS
from benchmarks.soak.run import Plan, soak
from benchmarks.soak.summary import summary
from tests.rig.host import why_unfit

_FAULTS = {fault.inject.__name__.replace("_", "-"): fault for fault in FAULTS}
_COUNT = click.IntRange(min=0)


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.option("--minutes", type=click.FloatRange(min=0), default=0, help="Run at least this long.")
@click.option("--starts", type=_COUNT, default=1000, help="Start at least this many tasks.")
@click.option("--seed", default=Plan.seed, help="Decides the order of faults and tasks.")
@click.option("--lanes", type=click.IntRange(0, 12), default=Plan.lanes, help="Services at once.")
@click.option("--patience", default=Plan.patience, help="Seconds that the agent has for anything.")
@click.option("--fault", "names", multiple=True, type=click.Choice(list(_FAULTS)), help="Only it.")
@click.option("--log", type=click.File("w", lazy=False), help="Keep the agent's log in this file.")
def main(
    minutes: float,
    starts: int,
    seed: int,
    lanes: int,
    patience: int,
    names: tuple[str, ...],
    log: TextIO | None,
) -> None:
    """Churn tasks on a test node, inject faults, and hold the agent's log against the truth."""
    if reason := why_unfit():
        raise click.ClickException(reason)
    chosen = [_FAULTS[name] for name in names] or FAULTS
    plan = Plan(minutes * 60, starts, seed, lanes, patience, chosen)
    outcome = soak(plan, lambda line: click.echo(line, err=True))
    if log:
        log.writelines(f"{json.dumps(entry.fields)}\n" for entry in outcome.log)
    click.echo(summary(outcome))
    sys.exit(1 if outcome.problems else 0)


if __name__ == "__main__":
    main()
