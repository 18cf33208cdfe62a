"""`make bench`. Needs root, as the node tests do, and a machine that is otherwise idle."""

import contextlib
import json
import os
import platform
import sys
import time

import click

from benchmarks import (
    cluster,
    commands,
    crowd,
    detection,
    jobs,
    placement,
    replay,
    steady,
    sweep,
    usage,
)
from benchmarks.results import Result, as_table
from benchmarks.scene import Scene
from rig.host import why_unfit

# In this order. `gate` changes the shared node, and those of `_ALONE` should not run beside it.
_ON_ONE_NODE = (
    detection.exposure,
    detection.use,
    commands.status_free,
    steady.steady,
    commands.status,
    commands.gate,
)
_ALONE = (
    sweep.sweep,
    crowd.crowd,
    placement.placement,
    usage.usage,
    cluster.cluster,
    jobs.jobs,
    replay.replay,
)
_NAMES = [row.__name__ for row in (*_ON_ONE_NODE, *_ALONE)]


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
@click.argument("rows", nargs=-1, type=click.Choice(_NAMES))
def main(as_json: bool, rows: tuple[str, ...]) -> None:
    """Measure the agent beside its peers: the rows named, or all. Exits 1 if a target is missed."""
    needs_node = not rows or not set(rows).issubset(("placement", "usage", "cluster"))
    if needs_node and (reason := why_unfit()):
        raise click.ClickException(reason)
    machine = {"cores": os.cpu_count(), "kernel": platform.release(), "load": os.getloadavg()[0]}
    results: list[Result] = []
    for group in (_ON_ONE_NODE, _ALONE):
        with contextlib.closing(Scene()) as scene:
            for row in (row for row in group if row.__name__ in (rows or _NAMES)):
                start = time.monotonic()
                results += row(scene)
                click.echo(f"{row.__name__} took {time.monotonic() - start:.0f} s", err=True)
    if as_json:
        document = {"machine": machine, "results": [result.as_json() for result in results]}
        click.echo(json.dumps(document, indent=2))
    else:
        click.echo(as_table(results))
        click.echo("\n{cores} cores, Linux {kernel}, load {load:.2f} before".format(**machine))
    sys.exit(1 if any(result.verdict == "MISSED" for result in results) else 0)


if __name__ == "__main__":
    main()
