"""Checks that tasks go through NVIDIA's runtime.

A service cannot choose a runtime, so it must be dockerd's default.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from agent.allocation.formats import RUNTIME_NAME
from agent.model.diagnosis import Edit, Fault, Remedy
from agent.model.phrases import listing
from agent.model.setup import NVIDIA_RUNTIME, DockerdSetup, Toolkit
from agent.model.snapshot import Engine, Snapshot
from agent.setup import options, runtimes
from agent.setup.dockerd import WILL_NOT_START, edit_flags, set_key
from agent.setup.toolkit import rejected_setting

_INSTALL = Remedy("install-toolkit", "Install the NVIDIA Container Toolkit, 1.19.0 or later.")
NO_GPU = "Tasks start, but with no GPU."
_NO_CONTAINER = "No container can start under it."
_NOT_NVIDIA_RUNTIMES = ("", "runc", "crun", "nvidia-ctk", "nvidia-container-toolkit")


def is_gated(setup: DockerdSetup | None, engine: Engine | None) -> bool:
    """Tells whether the gate is the default runtime both now and after dockerd's next start.

    Where only one of the two is known, that one decides.
    """
    defaults = {engine.default_runtime} if engine else set()
    if setup is not None and not setup.unparsable:
        defaults.add(options.default_runtime(setup).text)
    return defaults == {RUNTIME_NAME}


def nvidia_runtimes(setup: DockerdSetup, toolkit: Toolkit | None = None) -> dict[str, str]:
    """Returns the programs of the runtimes that lead to NVIDIA's, by name, the default first.

    One that is named nvidia may be a site's own wrapper.
    """
    answers_as_nvidia = toolkit.program if toolkit and toolkit.answers else None

    def is_nvidia(name: str, program: str) -> bool:
        file = PurePath(program).name
        if name == RUNTIME_NAME:
            return False
        if program == answers_as_nvidia:
            return True
        if file in _NOT_NVIDIA_RUNTIMES or file.endswith("-hook"):
            return False
        return name == "nvidia" or file.startswith(NVIDIA_RUNTIME)

    default = options.default_runtime(setup).text
    programs = sorted(options.runtime_programs(setup).items(), key=lambda item: item[0] != default)
    return {name: program for name, program in programs if is_nvidia(name, program)}


def programs_to_follow(setup: DockerdSetup | None) -> list[str]:
    """Returns the programs behind which the toolkit may be.

    The default runtime's comes first, and then that of the one which should be the default.
    """
    if setup is None:
        return [NVIDIA_RUNTIME]
    default = options.runtime_programs(setup).get(options.default_runtime(setup).text)
    nvidia = next(iter(nvidia_runtimes(setup).values()), NVIDIA_RUNTIME)
    if nvidia in setup.missing_programs:
        nvidia = NVIDIA_RUNTIME  # which doctor advises in its place
    return [default, nvidia] if default and default != nvidia else [nvidia]


def faults(setup: DockerdSetup, engine: Engine | None, toolkit: Toolkit | None) -> Iterator[Fault]:
    """Yields what keeps NVIDIA's runtime, or the gate, from being a default runtime that works."""
    default, nvidia = options.default_runtime(setup), nvidia_runtimes(setup, toolkit)
    is_absent = toolkit is not None and not toolkit.installed
    starts = not runtimes.bad_default(setup.settings, setup.flags, setup.release)
    effect = NO_GPU if starts else f'{WILL_NOT_START[:-1]}, as "{default.text}" is not registered.'
    name, at_runtimes = next(iter(nvidia), "nvidia"), (options.place_of(setup, options.RUNTIMES),)

    def fault(code: str, message: str, *remedies: Remedy) -> Fault:
        places = (default.place,) if code == "runtime-not-default" else at_runtimes
        return Fault(code, message, effect, places, remedies, stops_dockerd=not starts)

    if default.text == RUNTIME_NAME:
        if setup.gate_is_gone or not starts:
            lack = "its file is gone" if starts else "it is not registered"
            remedy = Remedy("sync", "Run `swarm-gpu-agent sync`, which puts the gate right.")
            missing = fault("runtime-missing", f"The gate is the default, but {lack}.", remedy)
            yield replace(missing, effect=_NO_CONTAINER) if starts else missing
    elif not nvidia:
        remedies = [_INSTALL] if is_absent else []
        remedies.append(_register(name, setup, toolkit))
        if default.text != name:
            remedies.append(_make_default(name, setup, toolkit))
        yield fault("runtime-missing", "No NVIDIA runtime is registered.", *remedies)
        return
    elif default.text != name:
        message = f'The default runtime is "{default.text}", and a service cannot choose "{name}".'
        yield fault("runtime-not-default", message, _make_default(name, setup, toolkit))
    elif not starts:
        message = f'"{name}" is registered only by a flag, which this Docker reads too late.'
        yield fault("runtime-missing", message, *copy_from_flags(setup))
    if toolkit is not None and is_absent:
        message = f"{toolkit.program} is not installed, or not on the PATH that runtimes get."
        yield Fault("toolkit-missing", message, _NO_CONTAINER, at_runtimes, (_INSTALL,))
    elif nvidia.get(name) in setup.missing_programs:
        message = f'The runtime "{name}" is {nvidia[name]}, which does not exist.'
        missing = fault("runtime-missing", message, _register(name, setup, toolkit))
        yield replace(missing, effect=_NO_CONTAINER)
    usable = (*nvidia, RUNTIME_NAME)
    if engine and default.text in usable and engine.default_runtime not in usable:
        message = f'dockerd has not loaded this; its default runtime is "{engine.default_runtime}".'
        by_flag = options.DEFAULT_RUNTIME in setup.flags
        remedy = Remedy("apply", "", needs="restart" if by_flag else "reload")
        yield fault("runtime-not-default", message, remedy)


def copy_from_flags(setup: DockerdSetup) -> Iterator[Remedy]:
    """Yields the remedy that copies into daemon.json the runtimes which only flags register.

    It goes before a reload, which forgets those runtimes, or rejects a default among them.
    """
    if lacking := runtimes.only_in_flags(setup.settings, setup.flags):
        entries = listing(f"{json.dumps(name)}: {json.dumps(e)}" for name, e in lacking.items())
        text = f'Add {entries} to "runtimes" in {setup.file}, as a reload drops --add-runtime.'
        edits = tuple(Edit((options.RUNTIMES, name), entry) for name, entry in lacking.items())
        yield Remedy("edit-daemon-json", text, edits, "reload")


def _register(name: str, setup: DockerdSetup, toolkit: Toolkit | None) -> Remedy:
    entry = runtimes.in_file(setup.settings).get(name)
    # dockerd does not start with a path beside a runtimeType.
    is_shim = isinstance(entry, dict) and entry.get("runtimeType") and (setup.release or 24) >= 24
    key = ("options", "BinaryName") if is_shim else ("path",)
    remedy = set_key(setup, (options.RUNTIMES, name, *key), NVIDIA_RUNTIME)
    return replace(remedy, wait=_wait_for(toolkit))


def _make_default(name: str, setup: DockerdSetup, toolkit: Toolkit | None) -> Remedy:
    key, default = options.DEFAULT_RUNTIME, options.default_runtime(setup)
    if key in setup.flags and key not in setup.settings:
        return edit_flags(f"Change --{key} to {name}", default.place)
    remedy = replace(set_key(setup, (key,), name), wait=_wait_for(toolkit))
    if default.text != "runc" and default.text in options.runtime_programs(setup):
        text = f'{remedy.text} That takes new containers away from "{default.text}".'
        return replace(remedy, text=text, by_hand=True)
    return remedy


def _wait_for(toolkit: Toolkit | None) -> str:
    works = toolkit and toolkit.installed and toolkit.version and not rejected_setting(toolkit)
    return "" if works else "Not before the toolkit works: no container could start."


def gate_is_on(snapshot: Snapshot) -> bool:
    """Tells whether the gate is the default runtime of the dockerd that runs now."""
    return snapshot.engine is not None and snapshot.engine.default_runtime == RUNTIME_NAME
