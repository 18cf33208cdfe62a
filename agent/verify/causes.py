"""Finds which of doctor's faults explains a container's drift, and would hit its replacement."""

from agent.allocation import assignment
from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus import offer, wiped
from agent.gpus.devices import devices, named_by
from agent.model.assessment import Cause
from agent.model.diagnosis import Fault
from agent.model.phrases import listing
from agent.model.snapshot import Container, Snapshot
from agent.setup import cdi, managed_files, options, toolkit
from agent.setup.runtime import gate_is_on, nvidia_runtimes

DRIVER_MISMATCH = Cause(
    "driver-mismatch", "The driver was upgraded under its loaded module. Drain the node and reboot."
)
# The gate names the GPUs itself, in full, and in the one variable that every toolkit reads.
CURED_BY_THE_GATE = (
    *("toolkit-ignores-swarm", "truncated-uuid", "runtime-not-default"),
    *("swarm-resource-unset", "swarm-resource-mismatch", "swarm-resource-misplaced"),
)
_ASK_DOCTOR = "`swarm-gpu-agent doctor` lists the steps in a safe order."


def next_runtime(container: Container, snapshot: Snapshot) -> str:
    """Returns the runtime that the container's replacement would run under.

    A task's replacement gets today's default; a restarted container keeps its own.
    """
    engine = snapshot.engine
    return engine.default_runtime if container.service and engine else container.runtime


def node_cause(container: Container, snapshot: Snapshot) -> Cause | None:
    """Returns the first fault that the container's replacement would meet, or None if unknown."""
    runtime, installed = next_runtime(container, snapshot), toolkit.in_force(snapshot)
    if _bypasses_toolkit(runtime, snapshot):
        setup = snapshot.dockerd
        registered = setup is None or setup.unparsable or nvidia_runtimes(setup, snapshot.toolkit)
        code = "runtime-not-default" if registered else "runtime-missing"
        is_default = snapshot.engine is None or snapshot.engine.default_runtime == runtime
        fix = _ASK_DOCTOR if is_default else "Leave the runtime to dockerd's default."
        return Cause(code, f"It runs under {runtime}, which gives it no GPU. {fix}")
    if installed is None or not installed.installed:
        return None
    own = list(snapshot.reservation_of(container)) or [assignment.variable_for(snapshot.kind)]
    ids = [device.id for device in devices(snapshot.reading)]
    advertised = offer.gpus_in(snapshot.engine.resources if snapshot.engine else (), ids)
    faults = [
        fault
        for fault in (*toolkit.faults(installed, own), *cdi.faults(installed, advertised))
        if runtime != RUNTIME_NAME or fault.code not in CURED_BY_THE_GATE
    ]
    if not faults:
        return None
    # On its own, one step of several can make things worse.
    is_alone = len(faults) == 1 and _advertises_only_present_gpus(snapshot)
    fix = _steps(faults[0], snapshot) if is_alone else _ASK_DOCTOR
    return Cause(faults[0].code, f"{faults[0].message} {fix}")


def double_booking_cause(gpu: str, snapshot: Snapshot) -> Cause | None:
    """Explains why two tasks were assigned one GPU, if dockerd advertises it under two kinds."""
    ids = [device.id for device in devices(snapshot.reading)]
    live = snapshot.engine.resources if snapshot.engine else ()
    kinds = offer.kinds_of(named_by(gpu, ids) or gpu, live, ids)
    if len(kinds) < 2:
        return None
    return Cause(
        "duplicate-uuid",
        f"dockerd advertises it under the kinds {listing(kinds)}, and Swarm books it once for "
        "each. Move the services to one kind, and set gpus.replicas if they are to share it. "
        f"{_ASK_DOCTOR}",
    )


def wiped_instances(snapshot: Snapshot, config: Config) -> wiped.Wiped | None:
    """Finds the MIG instances that dockerd's config lists, and that are gone."""
    pairs = map(offer.split_entry, snapshot.configured or ())
    return wiped.instances(pairs, snapshot.kind, snapshot.reading, config, snapshot.counted)


def assignment_cause(value: str, snapshot: Snapshot, config: Config) -> Cause:
    """Explains a value in an assignment that the toolkit cannot honour."""
    if assignment.names_mig_device(value) and (gone := wiped_instances(snapshot, config)):
        return Cause(wiped.CODE, f"{gone.message} {gone.fix}")
    is_short = assignment.expand(value, [gpu.uuid for gpu in snapshot.gpus]) is not None
    code = "count-not-uuid" if assignment.is_count(value) else "stale-uuid"
    fix = "Run `swarm-gpu-agent sync`, drain the node and restart dockerd; then replace the task."
    return Cause("truncated-uuid" if is_short else code, fix)


def revocation_cause(snapshot: Snapshot) -> Cause:
    """Explains why a container's device cgroup no longer allows its GPU."""
    if snapshot.toolkit is not None and reload_revokes_access(snapshot):
        fault = toolkit.reload_hazard(snapshot.toolkit, gate_is_on(snapshot))
        steps = _steps(fault, snapshot)
        return Cause(fault.code, f"`systemctl daemon-reload` does this in legacy mode. {steps}")
    fix = "A `docker update` does this in the toolkit's legacy mode; its CDI modes are safe."
    return Cause("access-revoked", fix)


def reload_revokes_access(snapshot: Snapshot) -> bool | None:
    """Tells whether `systemctl daemon-reload` takes the GPUs from running containers.

    Returns None if that is unknown.
    """
    installed, setup, engine = toolkit.in_force(snapshot), snapshot.dockerd, snapshot.engine
    if installed is not None and not installed.installed and installed.mode != "legacy":
        return False
    if installed is not None and installed.in_user_namespace and installed.no_cgroups:
        return False  # there are no device rules to lose
    legacy = toolkit.uses_legacy_hook(installed) if installed and not installed.unparsable else None
    driver = engine.cgroup_driver if engine else None
    if driver is None and setup is not None and not setup.unparsable:
        driver = options.cgroup_driver(setup) or setup.default_cgroup_driver
    if legacy is False or driver not in (None, "systemd"):
        return False
    return True if legacy and driver else None


def _bypasses_toolkit(runtime: str, snapshot: Snapshot) -> bool:
    """Tells whether the runtime is known not to lead to NVIDIA's."""
    setup = snapshot.dockerd
    if runtime == "runc" or "." in runtime:  # a dotted name is a containerd shim
        return setup is None or runtime not in nvidia_runtimes(setup, snapshot.toolkit)
    if setup is None or runtime == RUNTIME_NAME:
        return False
    is_registered = runtime in options.runtime_programs(setup)
    return is_registered and runtime not in nvidia_runtimes(setup, snapshot.toolkit)


def _steps(fault: Fault, snapshot: Snapshot) -> str:
    return " ".join(
        managed_files.as_it_works_here(
            remedy, snapshot.dockerd, snapshot.toolkit, may_write=True
        ).text
        for remedy in fault.remedies
    )


def _advertises_only_present_gpus(snapshot: Snapshot) -> bool:
    live = offer.gpu_entries(snapshot.engine.resources if snapshot.engine else (), snapshot.kind)
    present = {gpu.uuid for gpu in snapshot.gpus}
    if snapshot.wsl:
        present.add(assignment.ALL)
    return present.issuperset(assignment.gpu_of(entry.partition("=")[2]) for entry in live)
