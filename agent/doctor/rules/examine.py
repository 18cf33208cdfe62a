"""Turns a snapshot into the faults of the node's set-up, and the steps to mend them."""

from collections.abc import Iterator
from dataclasses import replace

from agent.config.schema import Config
from agent.doctor.rules import order, resource_faults
from agent.doctor.rules.resources import SYNC_AND_RESTART, TURN_GATE_ON, ResourceLists
from agent.gpus import no_gpu, offer
from agent.model.diagnosis import Diagnosis, Fault, Remedy
from agent.model.phrases import listing
from agent.model.places import FileLocation
from agent.model.setup import DockerdSetup, Toolkit
from agent.model.snapshot import Snapshot, Source
from agent.setup import cdi, dockerd, gate_choice, labels, managed_files, runtime, toolkit
from agent.setup.pending import pending_restart
from agent.verify.causes import CURED_BY_THE_GATE, DRIVER_MISMATCH, reload_revokes_access


def examine(snapshot: Snapshot, config: Config) -> Diagnosis:
    """Diagnoses dockerd's and the toolkit's set-up. A fault that the gate cures is only noted."""
    if no_gpu.has_none(snapshot):  # then it needs no toolkit, and no runtime
        return Diagnosis(snapshot.node, (), (), (no_gpu.NOTE,))
    setup, gated = snapshot.dockerd, runtime.is_gated(snapshot.dockerd, snapshot.engine)
    found = [*_evidence_faults(snapshot), *_faults(snapshot, config, gated)]
    cured = [fault for fault in found if fault.code in CURED_BY_THE_GATE]
    notes = []
    if gated:
        found = [fault for fault in found if fault not in cured]
        if cured:
            notes.append(f"The gate cures {listing(dict.fromkeys(f.code for f in cured))}.")
    elif _sync_brings_gate(snapshot, config):
        if config.gate.enabled is True or config.needs_gate:
            found = [_left_to_the_gate(fault) for fault in found]
        elif cured:  # nobody has asked for the gate, so the other remedies stay on offer
            codes = listing(dict.fromkeys(fault.code for fault in cured))
            notes.append(f"`swarm-gpu-agent sync` turns the gate on, which cures {codes}.")
    if why := gate_choice.why_off(snapshot, config):
        notes.append(why)
    found = order.held_back([_as_it_works_here(fault, snapshot, config) for fault in found])
    stopped = setup is not None and setup.stopped
    if snapshot.engine is None:
        state = "is not running" if stopped else "does not answer"
        notes.append(f"dockerd {state}, so only its next start was judged.")
    if setup is not None and setup.unit.is_edited:
        notes.append(f"systemd has not loaded the edited flags of {setup.unit.name}.")
    is_explained = any(map(order.stops_dockerd, found))
    if setup is not None and setup.unit.has_failed and not is_explained:
        journal = f"`journalctl -u {setup.unit.name}`"
        fix = f"Run {order.start_command(setup)}. If it fails again, see {journal}."
        found.append(
            _evidence_missing("dockerd has failed, and not for a reason that doctor knows.", fix)
        )
    faults = order.merged(found)
    has_tasks = any(map(snapshot.reservation_of, snapshot.containers or ()))
    steps = order.steps(faults, setup or DockerdSetup(), has_tasks)
    return Diagnosis(snapshot.node, tuple(faults), steps, tuple(notes))


def _sync_brings_gate(snapshot: Snapshot, config: Config) -> bool:
    is_ours = config.advertise.write and not (snapshot.dockerd and snapshot.dockerd.managed_by)
    return is_ours and gate_choice.is_wanted(snapshot, config)


def _left_to_the_gate(fault: Fault) -> Fault:
    """Puts the gate in place of a fault's own remedies, if it cures that fault."""
    # The gate needs NVIDIA's runtime only to be installed, not to be registered or the default.
    needs_only_edits = all(remedy.is_automatic for remedy in fault.remedies)
    is_unregistered = fault.code == "runtime-missing" and fault.effect == runtime.NO_GPU
    is_cured = fault.code in CURED_BY_THE_GATE or (is_unregistered and needs_only_edits)
    return replace(fault, remedies=(TURN_GATE_ON,)) if is_cured else fault


def _as_it_works_here(fault: Fault, snapshot: Snapshot, config: Config) -> Fault:
    remedies = (
        managed_files.as_it_works_here(
            remedy, snapshot.dockerd, snapshot.toolkit, config.advertise.write
        )
        for remedy in fault.remedies
    )
    return replace(fault, remedies=tuple(remedies))


def _faults(snapshot: Snapshot, config: Config, gated: bool) -> Iterator[Fault]:
    setup, installed = snapshot.dockerd, toolkit.in_force(snapshot)
    resources = None if setup is None else ResourceLists(snapshot, setup, config, gated)
    if setup is not None and resources is not None:
        for fault in _dockerd_faults(snapshot, setup, resources):
            if installed and not gated and resources.remedy in fault.remedies:
                fault = _with_toolkit_step(fault, installed, resources)
            yield fault
    if installed is None:
        return
    if resources is None:
        yield from toolkit.faults(installed, (), wait="Not before dockerd's settings can be read.")
    else:
        yield from cdi.faults(installed, resources.devices)
        upcoming, wait = resources.mended_variables, _toolkit_wait(installed, resources)
        yield from toolkit.faults(installed, resources.variables, upcoming, wait)
    if reload_revokes_access(snapshot):
        yield toolkit.reload_hazard(installed, gated)


def _toolkit_wait(installed: Toolkit, resources: ResourceLists) -> str:
    """Returns why it would break tasks to have the toolkit honour their assignments now, or ""."""
    specs = installed.cdi
    if specs is not None and (specs.names is None or cdi.unnamed(installed, resources.devices)):
        return "Not before a CDI spec names each GPU: until then, it would break tasks."
    return resources.wait


def _dockerd_faults(
    snapshot: Snapshot, setup: DockerdSetup, resources: ResourceLists
) -> list[Fault]:
    found = []
    for fault in dockerd.faults(setup):
        remedies = fault.remedies or tuple(resources.stray_remedies())
        if fault.code == "flag-file-conflict" and offer.KEY in setup.settings:
            remedies += tuple(resources.takeover_remedies())
        found.append(replace(fault, remedies=remedies))
    found += resource_faults.faults(resources)
    if not setup.unparsable:
        found += runtime.faults(setup, snapshot.engine, snapshot.toolkit)
    if (
        setup.objection
        and not setup.unknown_keys
        and not any(fault.stops_dockerd for fault in found)
    ):
        found.append(dockerd.objection(setup))
    found += _restart_pending(snapshot, setup)
    return [_with_flags_runtimes(fault, setup) for fault in found]


def _with_flags_runtimes(fault: Fault, setup: DockerdSetup) -> Fault:
    if all(remedy.needs != "reload" for remedy in fault.remedies):
        return fault
    return replace(fault, remedies=(*runtime.copy_from_flags(setup), *fault.remedies))


def _with_toolkit_step(fault: Fault, installed: Toolkit, resources: ResourceLists) -> Fault:
    """Adds a step that tells the toolkit of any new kind's variable.

    A list that gains a kind would otherwise trade one fault for another.
    """
    variables = resources.mended_variables
    known = {*installed.swarm_resource, *resources.variables}
    if toolkit.rejected_setting(installed) or known.issuperset(variables):
        return fault
    remedy = toolkit.name_variables(installed, variables, _toolkit_wait(installed, resources))
    return replace(fault, remedies=(*fault.remedies, remedy))


def _restart_pending(snapshot: Snapshot, setup: DockerdSetup) -> Iterator[Fault]:
    flag_places = [place for places in setup.flag_places.values() for place in places]
    places = (
        flag_places[-1] if setup.unit.is_edited and flag_places else FileLocation(setup.file),
    )
    if change := pending_restart(snapshot):
        message = f"dockerd's config has been changed: it {change}."
        effect, remedy = "Tasks still get the old settings.", Remedy("apply", "", needs="restart")
        if labels.pending(snapshot):  # a restart by hand would not write them
            remedy = SYNC_AND_RESTART
        yield Fault("restart-pending", message, effect, places, (remedy,), "warning")


def _evidence_faults(snapshot: Snapshot) -> Iterator[Fault]:
    def because(source: Source, otherwise: str) -> Fault:
        failure = next((failure for failure in snapshot.gaps if failure.source == source), None)
        return (
            _evidence_missing(failure.cause, failure.fix)
            if failure
            else _evidence_missing(otherwise, "Run doctor on the node.")
        )

    setup, installed = snapshot.dockerd, snapshot.toolkit
    if snapshot.driver_mismatch:
        message, effect = "NVML and the kernel module differ.", "No new GPU container can start."
        remedy = Remedy("check-evidence", DRIVER_MISMATCH.fix)
        yield Fault(DRIVER_MISMATCH.code, message, effect, (), (remedy,))
    elif not snapshot.gpus_complete:
        yield because("nvml", "NVML was not asked.")
    if setup is None:
        yield because("dockerd-config", "dockerd's settings were not read.")
    elif snapshot.engine is None and not setup.stopped:
        yield because("docker", "Docker did not answer.")
    if installed is None:
        yield _evidence_missing(
            "The toolkit's config.toml cannot be read.", "Check it, and run as root."
        )
    elif installed.hides_toolkit:
        cause = f"{installed.lost_at} wraps the toolkit in a way that hides which config it reads."
        yield _evidence_missing(
            cause, "Go by `swarm-gpu-agent doctor --try`, which needs no config."
        )
    elif installed.installed and installed.version is None:
        fix = f"Check `{installed.program} --version`."
        yield _evidence_missing("The toolkit does not tell its version.", fix)
    elif installed.cdi is not None and installed.cdi.names is None:
        cause = f"The CDI spec {installed.cdi.file} cannot be read."
        yield _evidence_missing(cause, "Check that it is a file of at most 1 MiB, and run as root.")


def _evidence_missing(cause: str, fix: str) -> Fault:
    effect, remedy = "What depends on that was not checked.", Remedy("check-evidence", fix)
    return Fault("evidence-missing", cause, effect, (), (remedy,), "warning")
