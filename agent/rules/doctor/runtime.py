"""Whether tasks go through NVIDIA's runtime. A service cannot choose one, so it must be default."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from agent.allocation.formats import RUNTIME_NAME
from agent.model.diagnosis import Fault, Remedy
from agent.model.seen import Engine
from agent.model.setup import NVIDIA_RUNTIME, DockerdSetup, Toolkit
from agent.rules.doctor import options
from agent.rules.doctor.dockerd import WILL_NOT_START, edit_flags, set_key
from agent.rules.doctor.toolkit import rejected_setting

_INSTALL = Remedy("install-toolkit", "Install the NVIDIA Container Toolkit, 1.19.0 or later.")
_NO_GPU = "Tasks start, but with no GPU."
_NO_CONTAINER = "No container can start under it."
_NOT_NVIDIA_RUNTIMES = ("", "runc", "crun", "nvidia-ctk", "nvidia-container-toolkit")


def is_gated(setup: DockerdSetup | None, engine: Engine | None) -> bool:
    """Both now and after dockerd's next start, as far as each is known."""
    defaults = {engine.default_runtime} if engine else set()
    if setup is not None and not setup.unparsable:
        defaults.add(options.default_runtime(setup).text)
    return defaults == {RUNTIME_NAME}


def nvidia_runtimes(setup: DockerdSetup) -> dict[str, str]:
    """Their programs by name, the default first. One named nvidia may be a site's own wrapper."""

    def is_nvidia(name: str, program: str) -> bool:
        file = PurePath(program).name
        if file in _NOT_NVIDIA_RUNTIMES or file.endswith("-hook"):
            return False
        return name == "nvidia" or file.startswith(NVIDIA_RUNTIME)

    default = options.default_runtime(setup).text
    programs = sorted(options.runtime_programs(setup).items(), key=lambda item: item[0] != default)
    return {name: program for name, program in programs if is_nvidia(name, program)}


def toolkit_program(setup: DockerdSetup | None) -> str:
    """It may lie outside the PATH, as where Kubernetes' GPU Operator has put it."""
    programs = nvidia_runtimes(setup).values() if setup else ()
    return next((p for p in programs if PurePath(p).name == NVIDIA_RUNTIME), NVIDIA_RUNTIME)


def faults(setup: DockerdSetup, engine: Engine | None, toolkit: Toolkit | None) -> Iterator[Fault]:
    default, nvidia = options.default_runtime(setup), nvidia_runtimes(setup)
    is_absent = toolkit is not None and not toolkit.installed
    # A dotted name is a containerd shim, which needs no registration.
    starts = default.text in ("runc", *options.runtime_programs(setup)) or "." in default.text
    effect = _NO_GPU if starts else f'{WILL_NOT_START[:-1]}, as "{default.text}" is not registered.'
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
    if is_absent:
        message = f"{NVIDIA_RUNTIME} is not installed."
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


def _register(name: str, setup: DockerdSetup, toolkit: Toolkit | None) -> Remedy:
    flags = options.flag_values(setup, "add-runtime")
    if flags and options.RUNTIMES not in setup.settings:
        return edit_flags(f"Have --add-runtime {name}={NVIDIA_RUNTIME}", flags[0].place)
    remedy = set_key(setup, (options.RUNTIMES, name, "path"), NVIDIA_RUNTIME)
    return replace(remedy, wait=_wait_for(toolkit))


def _make_default(name: str, setup: DockerdSetup, toolkit: Toolkit | None) -> Remedy:
    key, default = options.DEFAULT_RUNTIME, options.default_runtime(setup)
    if key in setup.flags and key not in setup.settings:
        return edit_flags(f"Change --{key} to {name}", default.place)
    remedy = replace(set_key(setup, (key,), name), wait=_wait_for(toolkit))
    program = nvidia_runtimes(setup).get(name)
    if (program is None or program in setup.missing_programs) and "add-runtime" in setup.flags:
        return replace(remedy, wait="Not before the runtime is registered: nothing could start.")
    if default.text != "runc" and default.text in options.runtime_programs(setup):
        text = f'{remedy.text} That takes new containers away from "{default.text}".'
        return replace(remedy, text=text, by_hand=True)
    return remedy


def _wait_for(toolkit: Toolkit | None) -> str:
    works = toolkit is not None and toolkit.installed and not rejected_setting(toolkit)
    return "" if works else "Not before the toolkit works: no container could start."
