"""Whether tasks go through NVIDIA's runtime. A service cannot choose one, so it must be default."""

from collections.abc import Iterator
from pathlib import PurePath

from agent.allocation.formats import RUNTIME_NAME
from agent.model import Engine
from agent.rules.doctor import options
from agent.rules.doctor.startup import WILL_NOT_START, remove_flag
from agent.setup import NVIDIA_RUNTIME, DockerdSetup, Edit, Fault, Place, Remedy, Toolkit

INSTALL_TOOLKIT = Remedy(
    "install-toolkit", "Install the NVIDIA Container Toolkit, 1.19.0 or later."
)
_NO_GPU = "Tasks start, but with no GPU."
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


def faults(setup: DockerdSetup, engine: Engine | None, toolkit: Toolkit | None) -> Iterator[Fault]:
    default, registered = options.default_runtime(setup), options.runtime_programs(setup)
    nvidia = nvidia_runtimes(setup)
    missing = toolkit is not None and not toolkit.installed
    # A dotted name is a containerd shim, which needs no registration.
    starts = default.text in ("runc", *registered) or "." in default.text
    effect = _NO_GPU if starts else f'{WILL_NOT_START[:-1]}, as "{default.text}" is not registered.'
    if default.text == RUNTIME_NAME:
        yield from _gate(setup, default.place, starts)
    elif not nvidia:
        remedies = (*[INSTALL_TOOLKIT] * missing, _register(setup, toolkit))
        if default.text != "nvidia":
            remedies += (_make_default("nvidia", setup, toolkit),)
        place = options.place_of(setup, options.RUNTIMES)
        yield Fault(
            "runtime-missing", "No NVIDIA runtime is registered.", effect, (place,), remedies
        )
        return
    elif default.text not in nvidia:
        name = next(iter(nvidia))
        message = f'The default runtime is "{default.text}", and a service cannot choose "{name}".'
        remedy = _make_default(name, setup, toolkit)
        yield Fault("runtime-not-default", message, effect, (default.place,), (remedy,))
    if missing:
        message = f"{NVIDIA_RUNTIME} is not installed."
        place = options.place_of(setup, options.RUNTIMES)
        effect = "No container can start under NVIDIA's runtime."
        yield Fault("toolkit-missing", message, effect, (place,), (INSTALL_TOOLKIT,))
    usable = (*nvidia, RUNTIME_NAME)
    if engine and default.text in usable and engine.default_runtime not in usable:
        message = f'dockerd has not loaded this; its default runtime is "{engine.default_runtime}".'
        remedy = Remedy(
            "apply", "", needs="restart" if setup.flags.get("default-runtime") else "reload"
        )
        yield Fault("runtime-not-default", message, _NO_GPU, (default.place,), (remedy,))


def _gate(setup: DockerdSetup, place: Place, is_registered: bool) -> Iterator[Fault]:
    if is_registered and not setup.gate_is_gone:
        return
    lack = "its file is gone" if is_registered else "it is not registered"
    effect = "No container can start." if is_registered else WILL_NOT_START
    remedy = Remedy("sync", "Run `swarm-gpu-agent sync`, which puts the gate right.")
    message = f"The gate is the default runtime, but {lack}."
    yield Fault("runtime-missing", message, effect, (place,), (remedy,))


def _register(setup: DockerdSetup, toolkit: Toolkit | None) -> Remedy:
    if flags := options.flag_values(setup, "add-runtime"):
        text = f"Add --add-runtime nvidia={NVIDIA_RUNTIME} in {flags[0].place.file}."
        return Remedy("edit-flags", text, needs="restart")
    text = f'Add "nvidia": {{"path": "{NVIDIA_RUNTIME}"}} under "runtimes" in {setup.file}.'
    edit = Edit((options.RUNTIMES, "nvidia", "path"), NVIDIA_RUNTIME)
    return Remedy("edit-daemon-json", text, (edit,), "reload", _wait_for(toolkit))


def _make_default(name: str, setup: DockerdSetup, toolkit: Toolkit | None) -> Remedy:
    key, default = options.DEFAULT_RUNTIME, options.default_runtime(setup)
    if key in setup.flags and key not in setup.settings:
        return remove_flag(key, default.place, instead=name)
    text, wait = f'Set "{key}" to "{name}" in {setup.file}.', _wait_for(toolkit)
    if default.text != "runc" and default.text in options.runtime_programs(setup):
        text += f' That takes new containers away from "{default.text}", so --fix leaves it to you.'
        return Remedy("edit-daemon-json", text, needs="reload", wait=wait)
    if not nvidia_runtimes(setup) and "add-runtime" in setup.flags:
        wait = "Not before the runtime is registered: dockerd would not start."
    return Remedy("edit-daemon-json", text, (Edit((key,), name),), "reload", wait)


def _wait_for(toolkit: Toolkit | None) -> str:
    works = toolkit is not None and toolkit.installed and not toolkit.unparsable
    return "" if works else "Not before the toolkit works: no container could start."
