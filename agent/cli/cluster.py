"""Defines the options of the `cluster` commands. The context's object is the config's path."""

import sys
from pathlib import Path

import click

from agent.cli import options
from agent.cli.board import board
from agent.cli.jobs import cancel, jobs, logs, run, wait
from agent.cli.scheduling import place, why


@click.group(commands=[why, place, run, jobs, logs, wait, cancel, board])
def cluster() -> None:
    """See the GPUs of the whole swarm and queue jobs for them, from a manager.

    It also works wherever DOCKER_HOST or a Docker context reaches one.
    """


@cluster.command()
@options.as_json
@options.watch
@click.pass_obj
def status(config_file: Path | None, as_json: bool, watch: bool) -> None:
    """Show every GPU in the swarm, and what waits for one."""
    if watch:
        options.check_watch(as_json)
    from agent.cli.cluster_status import show_cluster, watch_cluster

    if watch:
        watch_cluster(config_file)
    else:
        sys.exit(show_cluster(config_file, as_json=as_json))


@cluster.command()
@options.history_since
@options.until
@options.history_at
@click.option("--gpu", metavar="GPU", help="Only this one: a UUID, or an index on every node.")
@options.as_json
@click.pass_obj
def history(
    config_file: Path | None,
    since: float | None,
    until: float | None,
    at: float | None,
    gpu: str | None,
    as_json: bool,
) -> None:
    """Show who held which GPU on any node, and what happened.

    T is a duration ago (7d), a clock time (03:00), a month, a date or an ISO 8601 time.
    """
    options.check_period(since, until, at)
    if gpu is not None and not gpu.strip():
        raise click.UsageError("--gpu is empty. Give an index or a UUID.")
    from agent.cli.cluster_usage import show_history

    sys.exit(show_history(config_file, since=since, until=until, at=at, gpu=gpu, as_json=as_json))


@cluster.command()
@options.usage_since
@options.until
@options.usage_by
@options.as_json
@options.as_csv
@click.pass_obj
def usage(
    config_file: Path | None,
    since: float | None,
    until: float | None,
    by: str,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Add up GPU-hours over all nodes, held and busy.

    T is a duration ago (7d), a clock time (03:00), a month, a date or an ISO 8601 time.
    """
    options.check_period(since, until)
    options.check_one_format(as_json, as_csv)
    from agent.cli.cluster_usage import show_usage

    sys.exit(
        show_usage(config_file, since=since, until=until, by=by, as_json=as_json, as_csv=as_csv)
    )


@cluster.command()
@options.as_json
@click.pass_obj
def doctor(config_file: Path | None, as_json: bool) -> None:
    """Find what is wrong with the set-up of every node."""
    from agent.cli.cluster_nodes import show_doctor

    sys.exit(show_doctor(config_file, as_json=as_json))


@cluster.command()
@click.argument("node")
@click.argument("gpu")
@click.option("--reason", default="", metavar="TEXT", help="Shown in `status` and `history`.")
@click.pass_obj
def cordon(config_file: Path | None, node: str, gpu: str, reason: str) -> None:
    """Take one GPU (an index or UUID) of a node out of service. Its jobs keep running."""
    from agent.cli import cluster_nodes

    cluster_nodes.cordon(config_file, node, gpu, reason)


@cluster.command()
@click.argument("node")
@click.argument("gpu")
@click.pass_obj
def uncordon(config_file: Path | None, node: str, gpu: str) -> None:
    """Put a node's cordoned GPU back in service."""
    from agent.cli import cluster_nodes

    cluster_nodes.uncordon(config_file, node, gpu)
