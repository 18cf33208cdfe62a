"""The options of the `cluster` commands. The config file's path is the context's object."""

import sys
import time
from pathlib import Path

import click

from agent.cli.scheduling import place, why

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def _moment(text: str) -> float:
    from agent.rules.usage.moments import parse_moment

    return parse_moment(text, time.time())


@click.group(commands=[why, place])
def cluster() -> None:
    """See the GPUs of the whole swarm, from a manager.

    It also works wherever DOCKER_HOST or a Docker context reaches one.
    """


@cluster.command()
@_as_json
@click.option("--watch", is_flag=True, help="Keep the screen live, until q or Ctrl-C.")
@click.pass_obj
def status(config_file: Path | None, as_json: bool, watch: bool) -> None:
    """Show every GPU in the swarm, and what waits for one."""
    from agent.host.terminal import can_redraw

    if watch and as_json:
        raise click.UsageError("--watch draws a screen, so it cannot go with --json.")
    if watch and not can_redraw():
        raise click.UsageError(
            "--watch needs a terminal. Over ssh, pass -t; in a script, repeat it with --json."
        )
    from agent.cli.cluster_status import show_cluster, watch_cluster

    if watch:
        watch_cluster(config_file)
    else:
        sys.exit(show_cluster(config_file, as_json=as_json))


@cluster.command()
@click.option("--since", type=_moment, metavar="T", help="From then until now. Default: 24h.")
@click.option("--at", type=_moment, metavar="T", help="Only that moment.")
@click.option("--gpu", metavar="GPU", help="Only this one: a UUID, or an index on every node.")
@_as_json
@click.pass_obj
def history(
    config_file: Path | None, since: float | None, at: float | None, gpu: str | None, as_json: bool
) -> None:
    """Show who held which GPU on any node, and what happened.

    T is a duration ago (7d), a clock time (03:00), a date or an ISO 8601 time.
    """
    if since is not None and at is not None:
        raise click.UsageError("--at asks about one moment, so it cannot go with --since.")
    if gpu is not None and not gpu.strip():
        raise click.UsageError("--gpu is empty. Give an index or a UUID.")
    from agent.cli.cluster_books import show_history

    sys.exit(show_history(config_file, since=since, at=at, gpu=gpu, as_json=as_json))


@cluster.command()
@click.option("--since", type=_moment, metavar="T", help="Default: all that is kept.")
@click.option(
    "--by",
    type=click.Choice(["service", "stack", "owner", "gpu"], case_sensitive=False),
    default="service",
    help="One row for each. Default: service.",
)
@_as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@click.pass_obj
def usage(
    config_file: Path | None, since: float | None, by: str, as_json: bool, as_csv: bool
) -> None:
    """Add up GPU-hours over all nodes, held and busy.

    T is a duration ago (7d), a clock time (03:00), a date or an ISO 8601 time.
    """
    if as_json and as_csv:
        raise click.UsageError("Choose --json or --csv, not both.")
    from agent.cli.cluster_books import show_usage

    sys.exit(show_usage(config_file, since=since, by=by, as_json=as_json, as_csv=as_csv))
