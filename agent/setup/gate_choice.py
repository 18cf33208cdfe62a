"""Decides whether a node is to have the gate. With `auto`, it does wherever that is harmless."""

from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus.devices import devices
from agent.model.setup import WHAT_IT_IS, DockerdSetup, Toolkit
from agent.model.snapshot import Snapshot
from agent.setup import cdi, options, toolkit
from agent.setup.runtime import gate_is_on, nvidia_runtimes

_ASK_FOR_IT = "set `gate.enabled: true`, then run `swarm-gpu-agent sync`"
_TELL_THE_OWNER = f"{_ASK_FOR_IT}, and put what `sync --print` shows into that file"
_SEE_DOCTOR = "take the steps that `swarm-gpu-agent doctor` lists"


def is_wanted(snapshot: Snapshot, config: Config) -> bool:
    """Tells whether the gate should be dockerd's default runtime.

    With `auto`, a gate that is in stays in, and missing evidence puts none in.
    """
    if config.gate.enabled != "auto":
        return config.gate.enabled is True
    if config.needs_gate:
        return True
    setup = snapshot.dockerd
    if setup is None or setup.unparsable:
        return gate_is_on(snapshot)
    if options.default_runtime(setup).text == RUNTIME_NAME:
        return True
    return bool(snapshot.gpus) and _obstacle(snapshot, setup, config) is None


def why_off(snapshot: Snapshot, config: Config) -> str:
    """Says in one line why `auto` leaves the gate off, and how to get it. Otherwise it is empty."""
    setup = snapshot.dockerd
    if config.gate.enabled != "auto" or setup is None or setup.unparsable or not snapshot.gpus:
        return ""
    obstacle = None if is_wanted(snapshot, config) else _obstacle(snapshot, setup, config)
    return f"The gate is off, as {obstacle[0]}. To get it, {obstacle[1]}." if obstacle else ""


def _obstacle(snapshot: Snapshot, setup: DockerdSetup, config: Config) -> tuple[str, str] | None:
    """Returns what keeps the gate from going in by itself, and the way around that."""
    default = options.default_runtime(setup)
    if setup.managed_by == "snap":
        return "the Docker snap is confined", "install Docker from its packages"
    if setup.managed_by:
        return f"{setup.file} is {WHAT_IT_IS[setup.managed_by]}", _TELL_THE_OWNER
    if not config.advertise.write:
        return f"another tool owns {setup.file}", _TELL_THE_OWNER
    if setup.flags.get(options.DEFAULT_RUNTIME):
        file = options.flag_values(setup, options.DEFAULT_RUNTIME)[0].place.file
        return "dockerd gets --default-runtime", f"move that from {file} into {setup.file}"
    if setup.gate_folder_is_closed:
        return f"no program can be put at {config.gate.path}", "set gate.path to another place"
    if default.text not in ("runc", *nvidia_runtimes(setup, snapshot.toolkit)):
        way = f"set gate.next_runtime to NVIDIA's runtime, and {_ASK_FOR_IT}"
        return f'it would take every container away from "{default.text}"', way
    return _toolkits_obstacle(toolkit.in_force(snapshot), snapshot)


def _toolkits_obstacle(installed: Toolkit | None, snapshot: Snapshot) -> tuple[str, str] | None:
    if installed is None:
        return "the toolkit's settings are unknown", _ASK_FOR_IT
    if not (installed.installed and installed.version) or toolkit.rejected_setting(installed):
        return "the NVIDIA Container Toolkit is missing or does not work", _SEE_DOCTOR
    if not installed.accepts_variables:
        return "the toolkit refuses requests by variable", _SEE_DOCTOR
    if installed.mode == "csv":
        return "it is untested with the toolkit's csv mode", _ASK_FOR_IT
    specs, ids = installed.cdi, (device.id for device in devices(snapshot.reading))
    if specs is not None and (specs.names is None or cdi.unnamed(installed, ids)):
        return "no CDI spec is known to name each GPU by its UUID", _SEE_DOCTOR
    return None
