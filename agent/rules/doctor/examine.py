"""A snapshot in, the faults of the node's set-up and the steps to mend them out."""

from collections.abc import Iterator
from dataclasses import replace

from agent.config import Config
from agent.model import Snapshot
from agent.phrases import listing
from agent.rules import advertise
from agent.rules.diagnose import CURED_BY_THE_GATE, DRIVER_MISMATCH, reload_revokes_access
from agent.rules.doctor import options, plan, runtime, startup, toolkit
from agent.rules.doctor.resources import Resources
from agent.setup import Diagnosis, DockerdSetup, Fault, Place, Remedy

_TURN_GATE_ON = Remedy("sync", "Run `swarm-gpu-agent sync`, which turns on the gate that cures it.")


def examine(snapshot: Snapshot, config: Config) -> Diagnosis:
    setup, gated = snapshot.dockerd, runtime.is_gated(snapshot.dockerd, snapshot.engine)
    found = [*_blind_spots(snapshot), *_faults(snapshot, config, gated)]
    cured = [fault for fault in found if fault.code in CURED_BY_THE_GATE]
    notes = []
    if gated:
        found = [fault for fault in found if fault not in cured]
        if cured:
            notes.append(f"The gate cures {listing(dict.fromkeys(f.code for f in cured))}.")
    elif config.gate.enabled and config.advertise.write:
        found = [replace(f, remedies=(_TURN_GATE_ON,)) if f in cured else f for f in found]
    if not config.advertise.write:
        found = [replace(f, remedies=tuple(map(_left_to_owner, f.remedies))) for f in found]
    stopped = setup is not None and setup.stopped
    if snapshot.engine is None:
        state = "is not running" if stopped else "does not answer"
        notes.append(f"dockerd {state}, so only its next start was judged.")
    faults = plan.merged(found)
    has_tasks = any(container.resources for container in snapshot.containers or ())
    steps = plan.steps(faults, stopped=stopped, has_tasks=has_tasks)
    return Diagnosis(snapshot.node, tuple(faults), steps, tuple(notes))


def _left_to_owner(remedy: Remedy) -> Remedy:
    if remedy.action != "edit-daemon-json":
        return remedy
    return replace(remedy, text=f"{remedy.text} Do that in the tool that owns the file.", edits=())


def _faults(snapshot: Snapshot, config: Config, gated: bool) -> Iterator[Fault]:
    setup, installed = snapshot.dockerd, snapshot.toolkit
    resources = None if setup is None else Resources(snapshot, setup, config, gated)
    wait = resources.wait if resources else "Not before dockerd's settings can be read."
    if setup is not None and resources is not None:
        for fault in _dockerd_faults(snapshot, setup, resources):
            if installed and not gated and resources.remedy in fault.remedies:
                fault = _with_toolkit_step(fault, snapshot, resources)
            yield fault
    if installed is None:
        return
    for fault in toolkit.faults(installed, resources.variables if resources else (), wait):
        if resources and not fault.remedies and resources.mended_variables:
            remedy = toolkit.name_variables(installed, resources.mended_variables, wait)
            fault = replace(fault, remedies=(remedy,))
        yield fault
    if reload_revokes_access(snapshot):
        yield toolkit.reload_hazard(installed, gated)


def _dockerd_faults(snapshot: Snapshot, setup: DockerdSetup, resources: Resources) -> list[Fault]:
    found = [
        replace(fault, remedies=fault.remedies or tuple(resources.stray_remedies()))
        for fault in startup.faults(setup)
    ]
    found += resources.faults()
    if not setup.unparsable:
        found += runtime.faults(setup, snapshot.engine, snapshot.toolkit)
    if setup.objection and not any("will not start" in fault.effect for fault in found):
        found.append(startup.objection(setup))
    if not any(remedy.needs == "restart" for fault in found for remedy in fault.remedies):
        found += _restart_pending(snapshot, setup)
    return found


def _with_toolkit_step(fault: Fault, snapshot: Snapshot, resources: Resources) -> Fault:
    """A list that gains a kind would otherwise trade one fault for another."""
    installed, variables = snapshot.toolkit, resources.mended_variables
    assert installed is not None
    known = {*installed.swarm_resource, *resources.variables}
    if installed.unparsable or known.issuperset(variables):
        return fault
    remedy = toolkit.name_variables(installed, variables, resources.wait)
    return replace(fault, remedies=(*fault.remedies, remedy))


def _restart_pending(snapshot: Snapshot, setup: DockerdSetup) -> Iterator[Fault]:
    engine = snapshot.engine
    if engine is None or snapshot.configured is None:
        return
    changes = [advertise.difference(engine.resources, snapshot.configured, snapshot.kind)]
    driver = options.cgroup_driver(setup)
    if driver and engine.cgroup_driver and driver != engine.cgroup_driver:
        changes.append(f"sets the cgroup driver to {driver}")
    if change := "; ".join(filter(None, changes)):
        yield Fault(
            "restart-pending",
            f"dockerd's config has changed since it started: it {change}.",
            "Tasks still get what dockerd started with.",
            (Place(setup.file),),
            (Remedy("apply", "", needs="restart"),),
            "warning",
        )


def _blind_spots(snapshot: Snapshot) -> Iterator[Fault]:
    def blind(cause: str, unchecked: str, fix: str) -> Fault:
        remedy = Remedy("check-evidence", fix)
        return Fault("evidence-missing", cause, unchecked, (), (remedy,), "warning")

    unchecked = "What depends on that was not checked."
    gaps = {gap.source: gap for gap in reversed(snapshot.gaps)}
    if snapshot.driver_mismatch:
        message, remedy = (
            "NVML and the kernel module differ.",
            Remedy("check-evidence", DRIVER_MISMATCH.fix),
        )
        yield Fault(DRIVER_MISMATCH.code, message, "No new GPU container can start.", (), (remedy,))
    elif not snapshot.gpus_complete and (gap := gaps.get("nvml")):
        yield blind(gap.cause, unchecked, gap.fix)
    elif not snapshot.gpus_complete:
        yield blind("NVML was not asked.", unchecked, "Run doctor on the node.")
    setup, installed = snapshot.dockerd, snapshot.toolkit
    if setup is None:
        gap = gaps.get("dockerd-config")
        cause = gap.cause if gap else "dockerd's settings were not read."
        yield blind(cause, unchecked, gap.fix if gap else "Run doctor on the node.")
    elif snapshot.engine is None and not setup.stopped and (gap := gaps.get("docker")):
        yield blind(gap.cause, unchecked, gap.fix)
    if installed is None:
        yield blind("The toolkit's config.toml cannot be read.", unchecked, "Run it with sudo.")
    elif installed.installed and installed.version is None:
        fix = "Check `nvidia-container-runtime --version`."
        yield blind("The toolkit does not tell its version.", unchecked, fix)
