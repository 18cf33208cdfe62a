"""Finds faults that keep dockerd from starting, from joining a swarm, or from reading a setting."""

import re
from collections.abc import Iterator
from dataclasses import replace

from agent.gpus import offer
from agent.model.diagnosis import Edit, Fault, Remedy
from agent.model.places import FileLocation
from agent.model.setup import DockerdSetup
from agent.setup import blockers, options
from agent.setup.blockers import LIVE_RESTORE

WILL_NOT_START = "dockerd will not start."
_NO_SWARM = "Swarm refuses it: the node cannot join a swarm, and in one dockerd will not start."
_FLAG_FOR_KEY = {key: flag for flag, key in blockers.KEY_FOR_FLAG.items()}


def faults(setup: DockerdSetup) -> Iterator[Fault]:
    """Yields the faults in dockerd's file, flags and unit that show without asking dockerd."""
    if file := setup.unparsable:
        text = f"Correct {file.place}, then run doctor again, as it cannot see past this."
        remedy = Remedy("repair-file", text, needs="restart")
        yield _fatal(
            "invalid-json", f"The file does not parse: {file.problem}.", file.place, remedy
        )
    if unit := setup.unit.unparsable:
        remedy = Remedy("edit-flags", f"Correct {unit.place}.", needs="restart")
        yield _fatal(
            "invalid-setting", f"systemd rejects the unit: {unit.problem}.", unit.place, remedy
        )
    yield from _misspelled_keys(setup)
    yield from _misspelled_flags(setup)
    yield from _conflicts(setup)
    yield from _live_restore(setup)
    yield from _unfit_for_swarm(setup)
    for problem in setup.late_objections:
        remedy = Remedy("repair-file", f"Correct that in {setup.file}.", needs="restart")
        yield _fatal("invalid-setting", f"{problem}.", FileLocation(setup.file), remedy)


def objection(setup: DockerdSetup) -> Fault:
    """Turns what only dockerd itself found into a fault, of the flag it names or else the file."""
    for flag in filter(setup.flags.get, setup.flags):
        if f"--{flag}" in re.findall(r"--[\w-]+", setup.objection):
            place = options.flag_values(setup, flag)[0].place
            message = f"dockerd rejects a flag: {setup.objection}."
            return _fatal("invalid-setting", message, place, edit_flags("Correct that", place))
    remedy = Remedy("repair-file", f"Correct that in {setup.file}.", needs="restart")
    message = f"dockerd rejects the file: {setup.objection}."
    return _fatal("invalid-setting", message, FileLocation(setup.file), remedy)


def edit_flags(change: str, place: FileLocation) -> Remedy:
    """Returns the remedy of changing dockerd's flags in the file that sets them."""
    return Remedy("edit-flags", f"{change} in {place.file}.", needs="restart")


def _fatal(code: str, message: str, place: FileLocation, *remedies: Remedy) -> Fault:
    return Fault(code, message, WILL_NOT_START, (place,), remedies, stops_dockerd=True)


def _misspelled_keys(setup: DockerdSetup) -> Iterator[Fault]:
    unfit = dict(blockers.unfit(setup.settings, setup.flags))  # those are to go in any case
    unknown = {(k,): options.Stray((k,), "", None) for k in setup.unknown_keys if k not in unfit}
    for stray in (unknown | {s.path: s for s in options.strays(setup.settings)}).values():
        key, meant, place = stray.path[-1], stray.meant, options.place_of(setup, stray.key)
        if len(stray.path) > 1:
            message = f'"{key}" is inside "{stray.path[-2]}", not at the top level.'
        else:
            message = f'dockerd has no key "{key}"' + (f'; it is "{meant}".' if meant else ".")
        if meant == offer.KEY:
            remedies = []  # they depend on the other lists
        elif meant in (options.DEFAULT_RUNTIME, LIVE_RESTORE):
            text = f'Remove "{key}" at {place}.'
            remedies = [Remedy("edit-daemon-json", text, (Edit(stray.path),))]
        else:
            how = f'Merge "{key}" into "{meant}"' if meant else f'Correct "{key}"'
            remedies = [Remedy("repair-file", f"{how}, or remove it, at {place}.", needs="restart")]
        fault = _fatal("misspelled-key", message, place, *remedies)
        if len(stray.path) > 2 or key in blockers.KEY_FOR_FLAG:
            effect = "dockerd ignores it, silently."
            fault = replace(fault, effect=effect, severity="warning", stops_dockerd=False)
        yield fault


def _misspelled_flags(setup: DockerdSetup) -> Iterator[Fault]:
    for flag in filter(setup.flags.get, setup.flags):
        key = options.meant_key(flag)
        if key in options.GPU_KEYS and flag != (meant := _FLAG_FOR_KEY.get(key, key)):
            place = options.flag_values(setup, flag)[0].place
            text = f"Change --{flag} to --{meant} in {place.file}, then run doctor again."
            remedy = Remedy("edit-flags", text, needs="restart")
            yield _fatal("misspelled-key", f"dockerd has no flag --{flag}.", place, remedy)


def _conflicts(setup: DockerdSetup) -> Iterator[Fault]:
    for flag, key in blockers.conflicts(setup.settings, setup.flags):
        at = options.flag_values(setup, flag)[0].place
        remedies = [edit_flags(f"Remove --{flag}", at), *_takeover(setup, key)]
        if key not in options.GPU_KEYS:  # such as the -H in Docker's own unit
            text = f'Remove either "{key}" from {setup.file}, or --{flag} from {at.file}.'
            remedies = [Remedy("edit-flags", text, needs="restart")]
        message = f'"{key}" is in the file, and dockerd also gets --{flag}.'
        fault = _fatal("flag-file-conflict", message, at, *remedies)
        yield replace(fault, places=(at, options.place_of(setup, key)))


def _takeover(setup: DockerdSetup, key: str) -> Iterator[Remedy]:
    """Puts into the file what would be lost with the flag."""
    default = options.default_runtime(setup).text
    if key == options.DEFAULT_RUNTIME and default not in ("runc", setup.settings[key]):
        yield set_key(setup, (key,), default)
    if key == options.EXEC_OPTS:
        text = f'Move any --exec-opt that you still want into "{key}" in {setup.file}.'
        yield Remedy("edit-flags", text, needs="restart")


def set_key(setup: DockerdSetup, path: tuple[str, ...], value: str | bool) -> Remedy:
    """Returns the remedy of setting one key in daemon.json, and then reloading dockerd."""
    text = f"Set {'.'.join(path)} to {options.spelt(value)} in {setup.file}."
    return Remedy("edit-daemon-json", text, (Edit(path, value),), "reload")


def _live_restore(setup: DockerdSetup) -> Iterator[Fault]:
    key = LIVE_RESTORE
    if blockers.is_on(setup.flags, key):
        place = options.flag_values(setup, key)[-1].place
        remedy = edit_flags(f"Remove --{key}", place)
        yield Fault(key, f"dockerd gets --{key}.", _NO_SWARM, (place,), (remedy,))
    if setup.settings.get(key):
        # Not removed, since a reload does not notice a key that is gone.
        remedy = set_key(setup, (key,), False)
        yield Fault(
            key, "Live restore is on.", _NO_SWARM, (options.place_of(setup, key),), (remedy,)
        )


def _unfit_for_swarm(setup: DockerdSetup) -> Iterator[Fault]:
    for key, what in blockers.unfit(setup.settings, setup.flags):
        if key == LIVE_RESTORE:
            continue
        if key in setup.flags:
            place = options.flag_values(setup, key)[-1].place
            remedy = edit_flags(f"Remove --{key}", place)
        else:
            place = options.place_of(setup, key)
            text = f'Remove "{key}" from {setup.file}. That changes how containers are networked.'
            remedy = Remedy("edit-daemon-json", text, (Edit((key,)),), "restart", by_hand=True)
        message = f"dockerd is set to use {what}."
        yield Fault("swarm-refuses-setting", message, _NO_SWARM, (place,), (remedy,))
