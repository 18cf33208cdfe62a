"""Faults that keep dockerd from starting, from joining a swarm, or from reading a setting."""

from collections.abc import Iterator

from agent.rules import advertise, startup
from agent.rules.doctor import options
from agent.setup import DockerdSetup, Edit, Fault, Place, Remedy, Unparsable

WILL_NOT_START = "dockerd will not start."


def faults(setup: DockerdSetup) -> Iterator[Fault]:
    if setup.unparsable:
        yield unparsable("invalid-json", setup.unparsable, WILL_NOT_START)
    yield from _misspelled_keys(setup)
    yield from _conflicts(setup)
    yield from _live_restore(setup)


def unparsable(code: str, file: Unparsable, effect: str) -> Fault:
    text = f"Correct {file.place}, then run doctor again, as it cannot see past this."
    remedy = Remedy("repair-file", text, needs="restart" if code == "invalid-json" else "")
    return Fault(
        code, f"The file does not parse: {file.problem}.", effect, (file.place,), (remedy,)
    )


def objection(setup: DockerdSetup) -> Fault:
    """For what only dockerd itself finds."""
    remedy = Remedy("repair-file", f"Correct that in {setup.file}.", needs="restart")
    message = f"dockerd rejects the file: {setup.objection}."
    return Fault("invalid-setting", message, WILL_NOT_START, (Place(setup.file),), (remedy,))


def remove_flag(flag: str, place: Place, instead: str = "") -> Remedy:
    change = f"Change --{flag} to {instead}" if instead else f"Remove --{flag}"
    return Remedy("edit-flags", f"{change} in {place.file}.", needs="restart")


def _misspelled_keys(setup: DockerdSetup) -> Iterator[Fault]:
    found = {stray.path: stray.meant for stray in options.strays(setup.settings)}
    for path, meant in (dict.fromkeys(((key,) for key in setup.unknown_keys), "") | found).items():
        key, place = path[-1], options.place_of(setup, path[0])
        if len(path) > 1:
            message = f'"{key}" is inside "{path[-2]}", not at the top level.'
        else:
            message = f'"{key}" is not a key of daemon.json' + (
                f'; the key is "{meant}".' if meant else "."
            )
        ignored = len(path) > 2 or key in startup.KEY_FOR_FLAG
        if meant == advertise.KEY:
            remedies: tuple[Remedy, ...] = ()  # it goes when the list is put right
        elif meant in (options.DEFAULT_RUNTIME, options.LIVE_RESTORE):
            remedies = (Remedy("edit-daemon-json", f'Remove "{key}" at {place}.', (Edit(path),)),)
        else:
            how = f'Merge it into "{meant}"' if meant else "Correct it"
            text = f'{how}, or remove it: "{key}" at {place}.'
            remedies = (Remedy("repair-file", text, needs="restart"),)
        effect = "dockerd ignores it, silently." if ignored else WILL_NOT_START
        yield Fault(
            "misspelled-key",
            message,
            effect,
            (place,),
            remedies,
            "warning" if ignored else "critical",
        )


def _conflicts(setup: DockerdSetup) -> Iterator[Fault]:
    for flag, key in startup.conflicts(setup.settings, setup.flags):
        at = options.flag_values(setup, flag)[0].place
        places = (at, options.place_of(setup, key))
        remedy = remove_flag(flag, at)
        if key not in options.GPU_KEYS:  # such as the -H in Docker's own unit
            text = f'Remove either "{key}" from {setup.file}, or --{flag} from {at.file}.'
            remedy = Remedy("edit-flags", text, needs="restart")
        message = f'"{key}" is in the file, and dockerd also gets --{flag}.'
        yield Fault("flag-file-conflict", message, WILL_NOT_START, places, (remedy,))


def _live_restore(setup: DockerdSetup) -> Iterator[Fault]:
    key = options.LIVE_RESTORE
    effect = (
        "Swarm mode refuses it: the node cannot join a swarm, and in one dockerd will not start."
    )
    if startup.is_on(setup.flags, key):
        place = options.flag_values(setup, key)[-1].place
        yield Fault(key, f"dockerd gets --{key}.", effect, (place,), (remove_flag(key, place),))
    if setup.settings.get(key):
        # Not removed, since a reload does not notice a key that is gone.
        text, edit = f'Set "{key}" to false in {setup.file}.', Edit((key,), False)
        remedy = Remedy("edit-daemon-json", text, (edit,), "reload")
        yield Fault(key, "Live restore is on.", effect, (options.place_of(setup, key),), (remedy,))
