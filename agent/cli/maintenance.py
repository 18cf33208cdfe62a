"""Runs `pause`, `resume`, `reset`, `cordon` and `uncordon`, and prints what they have done."""

import contextlib
from collections.abc import Iterable

import click

from agent.advertise import cordon as actions
from agent.config.schema import Config
from agent.host.linux.users import operator
from agent.host.machine import this_machine
from agent.host.state_files import Stores
from agent.model.phrases import listing
from agent.model.stored import FAILED_PROBE, Xid
from agent.respond import maintenance
from agent.util.durations import format_duration
from agent.util.say import say


def pause(config: Config, seconds: float | None) -> None:
    """Pauses the daemon for that many seconds or, given None, until `resume`."""
    maintenance.pause(config, seconds)
    end = f"for {format_duration(seconds)}" if seconds else "until `swarm-gpu-agent resume`"
    click.echo(f"Paused {end}: nothing is restarted, and NVML is closed.")
    _print(Stores(config.paths).pause.unsaved_notes())


def resume(config: Config) -> None:
    """Ends a pause, or says that there was none."""
    click.echo("Resumed." if maintenance.resume(config) else "The agent was not paused.")
    _print(Stores(config.paths).pause.unsaved_notes())


def reset_breaker(config: Config) -> None:
    """Closes the restart breaker, and leaves the restart budgets as they are."""
    if maintenance.reset_breaker(config):
        click.echo("Closed the breaker; the budgets stand.")
    else:
        click.echo("The breaker was not open.")


def reset_faults(config: Config, name: str | None) -> None:
    """Clears the Xids and overrules the symptoms of the named GPU, or of all, and lists them."""
    with contextlib.closing(this_machine(config)) as machine:
        xids, symptoms = maintenance.reset_faults(machine, config, name)
    if xids:
        click.echo(f"Cleared {listing(dict.fromkeys(map(_name, xids)))}.")
    for gpu, symptom in symptoms:
        click.echo(f"Overruled until it gets worse: GPU {gpu.index} {symptom.text}.")
    if not (xids or symptoms):
        click.echo("There was no fault to clear.")


def _name(xid: Xid) -> str:
    what = "the failed probe" if xid.code == FAILED_PROBE else f"Xid {xid.code}"
    return f"{what} at {xid.bus_id}"


def cordon(config: Config, name: str, reason: str) -> None:
    """Cordons the GPU with that index or UUID, and prints any notes on the effect."""
    _print(actions.cordon(config, name, reason, by=operator()))


def uncordon(config: Config, name: str) -> None:
    """Lifts the named GPU's cordons, or says that it had none."""
    _print(actions.uncordon(config, name))


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        say(line, err=line.startswith("note: "))
