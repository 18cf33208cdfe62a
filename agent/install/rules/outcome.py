"""Decides what `install` may do unasked, and words its last lines: ready, or what is left."""

from collections.abc import Sequence

from agent.advertise.rules import interruption
from agent.advertise.rules.plan import may_hold_untried_edits
from agent.config.schema import Config
from agent.doctor.rules.examine import examine
from agent.gpus import no_gpu
from agent.model.diagnosis import Diagnosis, Edit, Remedy
from agent.model.phrases import listing
from agent.model.plan import Facts, Managers
from agent.model.setup import ACCEPT_VARIABLES, NO_CGROUPS
from agent.model.snapshot import Snapshot
from agent.setup import gate_choice, options, pending
from agent.setup.runtime import gate_is_on

_AFFECT_OTHERS = ((options.DEFAULT_RUNTIME,), (ACCEPT_VARIABLES,), NO_CGROUPS)
_IN_THE_WAY = ("restart-pending", "evidence-missing")  # of the faults that are only warnings


def restart_costs(facts: Facts, config: Config, managers: Managers | None) -> list[str]:
    """Lists why `install` must not restart dockerd unasked, in words after "A restart ...".

    It may where that stops no container, and costs no other node its managers.
    """
    is_alone = managers is not None and managers.is_only_node and not managers.locks_at_restart
    obstacles = interruption.obstacles(facts.snapshot, config.verify, managers)
    costs = [each.cost for each in obstacles if not (each.code == "quorum" and is_alone)]
    if managers is not None and managers.leads_gpu_tasks and not costs:
        costs.append("would cause an election, after which Swarm can book a GPU twice")
    if may_hold_untried_edits(facts):
        costs.append(f"may apply other changes to {facts.file.path} that it has never run with")
    if not facts.launch.under_systemd or pending.awaits_unit_reload(facts.snapshot):
        costs.append("needs more than `systemctl restart`")
    return costs


def diagnose(snapshot: Snapshot, config: Config) -> Diagnosis:
    """Runs doctor. Where the gate is to come, what it cures needs no other remedy."""
    is_wanted = gate_choice.is_wanted(snapshot, config)
    return examine(snapshot, config.with_gate(True) if is_wanted else config)


def steps_to_take(diagnosis: Diagnosis) -> list[Remedy]:
    """Returns doctor's safe steps, but for those that change what other containers get.

    NVIDIA's runtime as the default, or requests by variable, give every CUDA image all GPUs.
    Rootless containers need no-cgroups.
    """

    def affects_others(edit: Edit) -> bool:
        return edit.path in _AFFECT_OTHERS and edit.value is not None

    return [step for step in diagnosis.steps if not any(map(affects_others, step.edits))]


def has_more_than_a_restart(diagnosis: Diagnosis) -> bool:
    """Tells whether doctor finds anything but a pending restart, so that its screen is needed."""
    return any(fault.code != "restart-pending" for fault in diagnosis.faults)


def last_lines(
    diagnosis: Diagnosis, snapshot: Snapshot, config: Config, costs: Sequence[str], command: str
) -> list[str]:
    """Says that the node is ready, or else names the one command that is left."""
    why = "" if has_more_than_a_restart(diagnosis) else gate_choice.why_off(snapshot, config)
    lines = [why] if why else []  # unless doctor's screen has it
    left = {f.code for f in diagnosis.faults if f.severity == "critical" or f.code in _IN_THE_WAY}
    if left == {"restart-pending"}:
        price = f" That {listing(costs)}, so choose the time." if costs else ""
        return [
            *lines,
            f"dockerd must restart before Swarm sees the change.{price}",
            f"One command is left: `{command} install --restart-docker`",
        ]
    if left:
        return [*lines, f"Once the steps above are taken, one command is left: `{command} install`"]
    is_protected = gate_is_on(snapshot)
    if not is_protected and gate_choice.is_wanted(snapshot, config) and snapshot.gpus:
        return [f"dockerd does not use the gate yet. One command is left: `{command} sync`"]
    state = "protected by the gate" if is_protected else "watched, without the gate"
    whose = "" if no_gpu.has_none(snapshot) else f" Its GPUs are {state}."
    if snapshot.engine is not None and not snapshot.engine.in_swarm:
        whose += " The agent follows once it joins a swarm."
    return [*lines, f"This node is ready.{whose}"]
