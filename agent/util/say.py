"""Prints single lines for the operator, in which no name can steer the terminal."""

import contextlib

import click

from agent.util.encoding import printable


def say(text: str, err: bool = False) -> None:
    """Prints one line with its control characters spelt out, to stderr if `err` is set."""
    # A terminal that has gone must not end the work that is being told of.
    with contextlib.suppress(OSError):
        click.echo(printable(text), err=err)


def say_note(text: str) -> None:
    """Prints a note to stderr. Its later lines are indented as they are, as they may be YAML."""
    for line in f"note: {text}".split("\n"):
        say(line, err=True)
