"""Defines the options of `cluster why` and `cluster place`."""

import sys
from pathlib import Path

import click

from agent.allocation.sizes import parse_size
from agent.cli import options
from agent.util.durations import parse_duration


@click.command()
@click.argument("service")
@options.as_json
@click.pass_obj
def why(config_file: Path | None, service: str, as_json: bool) -> None:
    """Say why a service's tasks wait or fail, and what to do.

    Exit codes: 0 nothing waits, 1 something does, 3 could not tell.
    """
    from agent.cli.configs import load_cluster_config
    from agent.cli.why import show_why

    sys.exit(show_why(load_cluster_config(config_file), service, as_json=as_json))


@click.command()
@click.argument("service", required=False)
@click.option("--gpus", type=click.IntRange(min=1), metavar="N", help="So many on one node.")
@click.option("--min-memory", type=parse_size, metavar="SIZE", help="Of each, such as 40GiB.")
@click.option("--model", metavar="GLOB", help="Such as '*H100*'.")
@click.option("--apply", is_flag=True, help="Send SERVICE to the best node.")
@click.option("--interrupt", is_flag=True, help="Allow that to stop its running task.")
@click.option(
    "--timeout",
    type=parse_duration,
    default="5m",
    metavar="DURATION",
    help="How long to wait for it to run there. Default: 5m.",
)
@options.as_json
@click.pass_obj
def place(
    config_file: Path | None,
    service: str | None,
    gpus: int | None,
    min_memory: int | None,
    model: str | None,
    apply: bool,
    interrupt: bool,
    timeout: float,
    as_json: bool,
) -> None:
    """Rank the nodes that fit, best-linked first.

    Give --gpus, or a SERVICE to go by what it reserves. Only --apply changes anything.
    """
    if service is None and gpus is None:
        raise click.UsageError("Give a SERVICE, or --gpus N.")
    if service is not None and (gpus or min_memory is not None or model is not None):
        raise click.UsageError(
            "A service's own reservation decides, so it cannot go with --gpus, --min-memory "
            "or --model."
        )
    if service is None and (apply or interrupt):
        raise click.UsageError("--apply and --interrupt move a service, so they need a SERVICE.")
    if timeout <= 0:
        raise click.UsageError("--timeout must be longer than 0s.")
    from agent.cli import place as command
    from agent.cli.configs import load_cluster_config
    from agent.cluster.scheduling_records import GpuQuery

    config = load_cluster_config(config_file)
    if service is None:
        query = GpuQuery(gpus or 1, min_memory or 0, model or "")
        sys.exit(command.show_places(config, query, as_json=as_json))
    sys.exit(
        command.place_service(
            config, service, apply=apply, interrupt=interrupt, timeout=timeout, as_json=as_json
        )
    )
