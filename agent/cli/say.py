"""One line for the operator, in which no name can steer the terminal."""

import click

from agent.encoding import printable


def say(text: str, err: bool = False) -> None:
    click.echo(printable(text), err=err)
