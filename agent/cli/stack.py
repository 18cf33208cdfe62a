"""Defines the options of `stack check`. The context's object is the config's path."""

import sys
from pathlib import Path

import click

from agent.cli import options


@click.group()
def stack() -> None:
    """Work with stack files."""


@stack.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--name", metavar="STACK", help="Its name once deployed. Default: told by services.")
@click.option("--offline", is_flag=True, help="Ask no manager, and check the files alone.")
@options.as_json
@click.pass_obj
def check(
    config_file: Path | None, files: tuple[str, ...], name: str | None, offline: bool, as_json: bool
) -> None:
    """Find what is wrong with a stack's GPU requests, before it is deployed.

    Several files are laid over each other, as by `docker stack deploy`; - is standard input.
    With a manager in reach, kinds, sizes and constraints are checked against the swarm.

    Exit codes: 0 nothing found, 1 something is wrong, or a file cannot be read.
    """
    if files.count("-") > 1:
        raise click.UsageError("Standard input can be read only once, so give - only once.")
    from agent.cli.configs import load_cluster_config
    from agent.cli.stack_check import run_check

    config = load_cluster_config(config_file)
    sys.exit(run_check(config, files, name=name, offline=offline, as_json=as_json))
