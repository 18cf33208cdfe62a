"""Defines and runs `cluster board`, and has the options that `demo --board` shares with it."""

from functools import partial
from pathlib import Path

import click


def _address(text: str) -> tuple[str, int]:
    from agent.board import hosts

    try:
        host, port = hosts.split(text)
    except ValueError:
        port = None
    if port is None:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:29837 or 0.0.0.0:29837.")
    return host, port


def _name(text: str) -> str:
    from agent.board import hosts

    try:
        return hosts.split(text)[0]
    except ValueError:
        raise ValueError(f"{text!r} is not a host name, such as gpus.example.com.") from None


listen = click.option(
    "--listen",
    "address",
    type=_address,
    default="127.0.0.1:29837",
    metavar="ADDRESS",
    help="Where to serve the page. Default: 127.0.0.1:29837.",
)


@click.command()
@listen
@click.option(
    "--allow-host",
    "names",
    type=_name,
    multiple=True,
    metavar="NAME",
    help="Also answer under this host name, as behind a proxy. May be repeated.",
)
@click.pass_obj
def board(config_file: Path | None, address: tuple[str, int], names: tuple[str, ...]) -> None:
    """Serve a read-only web page of the swarm's GPUs. It has no login."""
    from agent.board.documents import MOST_HOLDS, Source
    from agent.board.server import serve
    from agent.cli.cluster_status import scan_swarm
    from agent.cli.configs import load_cluster_config
    from agent.cluster.accounts import gather_history, gather_usage
    from agent.cluster.swarm import read_nodes

    config = load_cluster_config(config_file)
    nodes = partial(read_nodes, config.docker)
    nodes()  # so that a wrong machine or user is told here, and not on the page
    source = Source(
        status=lambda: scan_swarm(config),
        history=lambda since: gather_history(nodes(), config, since=since, most=MOST_HOLDS),
        usage=lambda since: gather_usage(nodes(), config, "owner", since=since),
    )
    serve(source, address, names)
