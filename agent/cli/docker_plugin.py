"""Offers the `cluster` and `stack` commands as `docker gpu`, a plugin of the Docker CLI.

docker runs it with its own whole command line, as in `docker-gpu --context prod gpu ls`.
"""

import json
import os
from pathlib import Path

import click

from agent.cli.cluster import cluster
from agent.cli.main import run_program
from agent.cli.stack import stack
from agent.host import installation

_SUMMARY = "See and share the GPUs of a swarm"
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


@click.group(context_settings=_SETTINGS)
@click.option("--config", "folder")
@click.option("-c", "--context")
@click.option("-H", "--host")
@click.option("--tls", is_flag=True)
@click.option("--tlsverify", is_flag=True)
@click.option("--tlscacert")
@click.option("--tlscert")
@click.option("--tlskey")
@click.option("-D", "--debug", is_flag=True, expose_value=False)
@click.option("-l", "--log-level", expose_value=False)
def docker(folder: str | None, context: str | None, host: str | None, **tls: object) -> None:
    """A plugin of the Docker CLI. Run it as `docker gpu`."""
    if any(tls.values()):
        raise click.UsageError(
            "`docker gpu` takes no --tls options. Put them in a context, or set "
            "DOCKER_CERT_PATH and DOCKER_TLS_VERIFY."
        )
    if context and host:
        raise click.UsageError("Give --context or --host, not both.")
    if folder:
        os.environ["DOCKER_CONFIG"] = folder
    if context:
        os.environ.pop("DOCKER_HOST", None)  # the option outranks it
        os.environ["DOCKER_CONTEXT"] = context
    if host:
        os.environ["DOCKER_HOST"] = host if "://" in host else f"tcp://{host}"


@docker.command("docker-cli-plugin-metadata", hidden=True)
def metadata() -> None:
    """Prints the JSON by which the Docker CLI recognises a plugin."""
    document = {
        "SchemaVersion": "0.1.0",
        "Vendor": "swarm-gpu-agent",
        "Version": installation.version(),
        "ShortDescription": _SUMMARY,
    }
    click.echo(json.dumps(document))


@docker.group(
    help=f"{_SUMMARY}.",
    commands={"ls": cluster.commands["status"], **cluster.commands, "stack": stack},
)
@click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path, readable=False),
    envvar="SWARM_GPU_AGENT_CONFIG",
    show_envvar=True,
    metavar="FILE",
    help="The agent's config file, which names the token for use away from a manager.",
)
@click.pass_context
def gpu(context: click.Context, config_file: Path | None) -> None:
    """Passes the config file's path on to the subcommands."""
    context.obj = config_file


@docker.command("help", hidden=True)
@click.argument("words", nargs=-1)
def show_help(words: tuple[str, ...]) -> None:
    """`docker help gpu ls` arrives as it was typed."""
    docker([*words, "--help"], prog_name="docker")


def main() -> None:
    """Runs `docker-gpu`. Installed files name this function, so it must not move."""
    run_program(docker, "docker")
