"""Defines the options of the queue's commands: `run`, `jobs`, `logs`, `wait` and `cancel`."""

import gc
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agent.allocation.sizes import parse_size
from agent.cli import options
from agent.util.durations import parse_span

if TYPE_CHECKING:
    from agent.config.schema import Config
    from agent.jobs.records import Mount

_MAX_COUNT, _MAX_TEXT = 256, 200


def _load(config_file: Path | None) -> "Config":
    from agent.cli.configs import load_cluster_config

    return load_cluster_config(config_file)


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9]([\w-]{0,61}[a-zA-Z0-9])?", text, re.ASCII):
        raise ValueError(
            "a name has up to 63 letters, digits, - and _, and the last two only inside"
        )
    return text


def _text(text: str) -> str:
    if not 0 < len(text.strip()) <= _MAX_TEXT or not text.isprintable():
        raise ValueError(f"it must have 1 to {_MAX_TEXT} printable characters")
    return text.strip()


def _time(text: str) -> float:
    if text.strip().isdigit():  # Slurm would take minutes, and Docker seconds
        raise ValueError(f"{text!r} needs a unit, as in 90s, 30m or 8h")
    if (seconds := parse_span(text)) < 1:
        raise ValueError("it must be at least 1s")
    return seconds


def _mount(text: str) -> "Mount":
    from agent.jobs.program import mount

    return mount(text)


def _shm_size(text: str) -> int:
    from agent.jobs.program import shm_size

    return shm_size(text)


_COUNT = click.IntRange(1, _MAX_COUNT)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--gpus", type=_COUNT, default=1, metavar="N", help="On each node. Default: 1.")
@click.option("--nodes", type=_COUNT, default=1, metavar="M", help="Start together. Default: 1.")
@click.option("--time", type=_time, metavar="DURATION", help="Stop it after that, such as 8h.")
@click.option("--name", type=_name, metavar="NAME", help="Default: the owner, and a random part.")
@click.option("--owner", type=_text, metavar="NAME", help="Default: your user.")
@click.option("--model", type=_text, metavar="GLOB", help="Such as '*H100*'.")
@click.option("--min-memory", type=parse_size, metavar="SIZE", help="Of each GPU, such as 40GiB.")
@click.option("-d", "--detach", is_flag=True, help="Print the job's name, and do not wait.")
@click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable.")
@click.option("--env-file", multiple=True, type=Path, metavar="FILE", help="Set its variables.")
@click.option(
    "-v", "--volume", multiple=True, type=_mount, metavar="SRC:DST[:ro]", help="Mount it."
)
@click.option("-w", "--workdir", default="", metavar="PATH", help="The folder to start in.")
@click.option("-u", "--user", default="", metavar="USER[:GROUP]", help="Whom to run as.")
@click.option("--network", default="", metavar="NAME", help="With --nodes, the default is host.")
@click.option("--shm-size", type=_shm_size, metavar="SIZE", help="Default: half of the RAM.")
@click.argument("image")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.pass_obj
def run(config_file: Path | None, /, **given: Any) -> None:
    """Queue a job, follow its output, and exit with its code.

    Ctrl-C cancels it. A lost connection does not.
    """
    from agent.cli import job_commands
    from agent.host.linux.users import operator
    from agent.jobs.program import environment
    from agent.jobs.records import Program, Request

    try:
        variables = environment(given["env_file"], given["env"], os.environ)
    except ValueError as error:
        raise click.UsageError(f"{error}.") from None
    if given["nodes"] > 1 and given["network"] in ("bridge", "none"):
        raise click.UsageError("Its nodes must reach each other. Give host or an overlay network.")
    request = Request(
        given["owner"] or operator(),
        given["gpus"],
        given["nodes"],
        given["time"],
        given["model"] or "",
        given["min_memory"] or 0,
    )
    program = Program(
        given["image"],
        given["command"],
        variables,
        given["volume"],
        given["workdir"],
        given["user"],
        given["network"],
        given["shm_size"] or 0,
    )
    config = _load(config_file)
    sys.exit(job_commands.run(config, request, program, given["name"], detach=given["detach"]))


@click.command()
@click.option("-a", "--all", "with_ended", is_flag=True, help="Also those that have ended.")
@options.as_json
@click.pass_obj
def jobs(config_file: Path | None, with_ended: bool, as_json: bool) -> None:
    """Show the running jobs, and the line."""
    # The collector would scan a long line again and again, in a process that is about to end.
    gc.disable()
    from agent.cli import job_commands

    job_commands.show_jobs(_load(config_file), with_ended=with_ended, as_json=as_json)
    gc.freeze()


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing until it ends.")
@click.argument("job")
@click.pass_obj
def logs(config_file: Path | None, follow: bool, job: str) -> None:
    """Print a job's output."""
    from agent.cli import job_commands

    sys.exit(job_commands.logs(_load(config_file), job, follow_it=follow))


@click.command()
@click.argument("names", metavar="JOB...", nargs=-1, required=True)
@click.pass_obj
def wait(config_file: Path | None, names: tuple[str, ...]) -> None:
    """Wait until jobs have ended, and exit with the first code that is not 0."""
    from agent.cli import job_commands

    sys.exit(job_commands.wait(_load(config_file), names))


@click.command()
@click.argument("names", metavar="JOB...", nargs=-1, required=True)
@click.pass_obj
def cancel(config_file: Path | None, names: tuple[str, ...]) -> None:
    """Take jobs out of the line, or stop them. Their output stays."""
    from agent.cli import job_commands

    sys.exit(job_commands.cancel(_load(config_file), names))
