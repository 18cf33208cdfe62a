"""Plans the steps that bring the gate, daemon.json and the running dockerd in line with the GPUs.

Their order is what keeps containers starting: the gate's wrapper script before the file that
registers it, the inventory before the reload that puts the gate in, and dockerd's own check before
any of its input.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from agent.advertise.rules import gate, inventory, restart
from agent.advertise.rules.target import Target, counted_variables, target
from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus import no_gpu, offer
from agent.model.plan import (
    Backup,
    CheckStart,
    Facts,
    Refuse,
    ReloadDockerd,
    Remember,
    RestartDockerd,
    RestartObstacle,
    Step,
    SyncResult,
    WriteDaemonJson,
    WriteGateWrapper,
    WriteInventory,
)
from agent.model.setup import GateWrapper
from agent.model.stored import Written
from agent.setup import gate_choice, labels, pending, redact, runtimes
from agent.setup.runtime import nvidia_runtimes
from agent.setup.runtimes import Settings
from agent.util.diff import diff
from agent.util.errors import AgentError
from agent.verify.assess import assess


@dataclass(frozen=True)
class Plan:
    """Holds the steps of a sync, the target that they aim at, and the facts that they lead to."""

    steps: tuple[Step, ...]
    target: Target
    result: Facts  # the node, once the steps are taken

    @property
    def restart_pending(self) -> bool:
        """Tells whether dockerd will still need a restart once the steps are taken."""
        return bool(pending.pending_restart(self.result.snapshot))

    @property
    def outlook(self) -> SyncResult:
        """Returns where the steps leave the node: its GPU entries, and what is still pending."""
        goal, kind = self.target, self.result.snapshot.kind
        return SyncResult(
            tuple(offer.gpu_entries(goal.wanted_resources, kind, goal.counted)),
            self.restart_pending,
            _awaited_default(self.result) is not None,
            goal.left_to_owner,
        )


def plan_sync(
    facts: Facts,
    config: Config,
    may_restart: bool = False,
    in_the_way: Sequence[RestartObstacle] = (),
    only_if_idle: bool = False,
) -> Plan:
    """Plans the `sync` command.

    `may_restart` is the operator's permission to stop every container. `in_the_way` are the
    obstacles that this permission does not cover.
    """
    goal = target(facts, config)
    if no_gpu.has_none(facts.snapshot):
        idle = replace(goal, file=facts.file, left_to_owner="", notes=(no_gpu.NOTE,))
        return Plan((), idle, facts)
    written = after_write(facts, goal)
    is_due = facts.stopped or bool(pending.pending_restart(written.snapshot))
    restarts = may_restart and is_due and restart.has_grounds(written, config)
    awaited = _awaited_default(written) if may_restart else None
    last: list[Step]
    if restarts or (awaited and not _reload_is_harmless(written)):
        refusal = restart.refusal_for(in_the_way)
        last = [refusal or restart.restart_or_refusal(written, config.docker.unit, only_if_idle)]
    elif awaited:
        last = [ReloadDockerd(written.launch, awaited)]
    else:
        last = list(reload_steps(written, config))
    writes = list(write_steps(facts, goal))
    check = start_check(written, only_warn=not (writes or last))
    due = inventory.due(
        assess(written.snapshot, config),
        config,
        facts.inventory,
        facts.wrapper_exists,
        facts.stopped,
    )
    steps: list[Step] = [*wrapper_steps(facts, goal, config), check, *writes]
    if due is not None:
        steps.append(WriteInventory(due))
    steps += with_last_check(last)
    result = replace(written, wrapper_is_current=True, inventory=due or facts.inventory)
    if isinstance(steps[0], WriteGateWrapper):
        result = replace(result, wrapper_keeps_runc=steps[0].wrapper.keeps_runc)
    if not any(isinstance(step, RestartDockerd) for step in last):
        return Plan(tuple(steps), goal, result)
    # The restart may free GPUs for leases, or let the gate come out.
    restarted = restart.after_restart(result)
    is_current = counted_variables(restarted, config) == goal.counted
    sequel = plan_sync(replace(restarted, wrapper_is_current=is_current), config)
    steps += [step for step in sequel.steps if not _is_only_a_warning(step)]
    notes = goal.notes if sequel.target.file is goal.file else sequel.target.notes
    if may_hold_untried_edits(written):
        notes += (
            f"{facts.file.path} may hold others' changes that dockerd has never run with. The "
            "restart applies them too, and a rollback does not undo them.",
        )
    return Plan(tuple(steps), replace(goal, notes=notes), sequel.result)


def wrapper_steps(facts: Facts, goal: Target, config: Config) -> Iterator[Step]:
    """Yields the step that updates the gate's wrapper script, or a refusal if none can be made.

    A gate that is turned off still serves the containers that were made under it.
    """
    enabled = gate_choice.is_wanted(facts.snapshot, config)
    if facts.wrapper_is_current or not (
        enabled or RUNTIME_NAME in gate.runtimes(goal.file.settings)
    ):
        return
    if facts.wrapper_is_retired and not enabled:  # `uninstall` left one that needs no Python
        return
    if facts.wrapper_obstacle is None:
        yield WriteGateWrapper(wrapper_for(facts, config), required=enabled)
    elif enabled:
        yield facts.wrapper_obstacle


def wrapper_for(facts: Facts, config: Config) -> GateWrapper:
    """Returns the settings of this node's wrapper script.

    Raises AgentError if the gate cannot be used on this node.
    """
    if facts.managed_by == "snap":
        cause = "The Docker snap is confined, and cannot run the gate."
        raise AgentError(cause, "Set gate.enabled to false, or install Docker from its packages.")
    settings = gate.with_flags_runtimes(facts.file.settings, facts.launch.flags)
    wrapper = gate.wrapper(settings, config, facts.written.default_runtime)
    goes_in = gate.default_runtime(settings) != RUNTIME_NAME and gate_choice.is_wanted(
        facts.snapshot, config
    )
    # Once it is in, containers keep getting what they get, even across an upgrade.
    if not goes_in and facts.wrapper_keeps_runc is not None:
        wrapper = replace(wrapper, keeps_runc=facts.wrapper_keeps_runc)
    elif facts.snapshot.engine and facts.snapshot.engine.default_runtime == "runc":
        wrapper = replace(wrapper, keeps_runc=True)  # whatever the file has in store
    return replace(wrapper, counted=counted_variables(facts, config))


def start_check(facts: Facts, only_warn: bool = False) -> CheckStart:
    """Returns the step that checks that dockerd would start with the facts' daemon.json."""
    return CheckStart(facts.launch, facts.snapshot.engine, facts.file, only_warn)


def with_last_check(steps: Iterable[Step]) -> Iterator[Step]:
    """Yields the steps, with a check before a restart that brings new labels, and so a new file."""
    for step in steps:
        if isinstance(step, RestartDockerd) and step.relabels is not None:
            yield CheckStart(step.launch, None, step.file)
        yield step


def write_steps(facts: Facts, goal: Target) -> Iterator[Step]:
    """Yields the steps that record the earlier set-up and write daemon.json, if it is to change."""
    if goal.file is facts.file:
        return
    before, after = (
        json.dumps(_our_part(file.settings, goal), indent=2) for file in (facts.file, goal.file)
    )
    backup: Backup = "none" if restart.keeps_backup(facts) else "latest"
    lines = diff(before, after, str(facts.file.path), "planned")
    yield Remember(_written_with(facts, goal))
    yield WriteDaemonJson(facts.file, goal.file, backup, goal.change or "is tidied", lines)


def reload_steps(facts: Facts, config: Config) -> Iterator[Step]:
    """Yields the reload that puts the gate in or takes it out, which restarts nothing.

    It yields a refusal instead if the reload would also apply changed labels.
    """
    engine, settings = facts.snapshot.engine, facts.file.settings
    if engine is None or not config.advertise.write or facts.managed_by:
        return
    live, wanted = engine.default_runtime, gate.default_runtime(settings)
    # A reload with a file that lacks the gate would unregister it under its containers.
    registered = RUNTIME_NAME in gate.runtimes(settings)
    if live == wanted or RUNTIME_NAME not in (live, wanted) or not registered:
        return
    if _has_new_labels(facts):
        yield Refuse(
            "A reload would also apply the file's changed labels, which can evict GPU tasks.",
            "Undo that change, or drain the node and run `systemctl reload docker`.",
        )
    else:
        yield ReloadDockerd(facts.launch, wanted)


def after_write(facts: Facts, goal: Target) -> Facts:
    """Returns the facts as `write_steps` will leave them."""
    facts = replace(facts, snapshot=replace(facts.snapshot, counted=goal.counted))
    if goal.file is facts.file:
        return replace(facts, written=with_running_settings(facts))
    setup = facts.snapshot.dockerd
    if setup is not None:
        setup = replace(setup, settings=redact.settings(goal.file.settings))
    is_backed_up = bool(facts.file.settings) and not restart.keeps_backup(facts)
    return replace(
        facts,
        snapshot=replace(facts.snapshot, configured=goal.resources, dockerd=setup),
        file=goal.file,
        file_is_in_force=False,
        backup=facts.file if is_backed_up else facts.backup,
        written=_written_with(facts, goal),
    )


def with_running_settings(facts: Facts) -> Written:
    """Returns the agent's record of its writes, with a digest of what dockerd started with.

    Only a file that is older than dockerd shows that. Otherwise the record stays as it is.
    """
    if not facts.file_is_in_force:
        return facts.written
    return replace(facts.written, others_digest=gate.others_digest(facts.file.settings))


def may_hold_untried_edits(facts: Facts) -> bool:
    """Tells whether daemon.json may differ, in others' settings, from what dockerd started with."""
    return with_running_settings(facts).others_digest != gate.others_digest(facts.file.settings)


def is_unasked_risk(step: Step, facts: Facts, config: Config) -> bool:
    """Tells whether a step is a reload that nobody asked for, and that applies others' edits too.

    Such an edit, as of an authorization plugin, could keep every container from starting.
    """
    is_unasked = config.gate.enabled == "auto" and not config.needs_gate
    return is_unasked and isinstance(step, ReloadDockerd) and may_hold_untried_edits(facts)


def _our_part(settings: Settings, goal: Target) -> dict[str, object]:
    """Returns only the agent's keys and labels, as the others can hold secrets."""
    part = {key: settings[key] for key in goal.keys if key in settings and key != labels.KEY}
    ours = labels.with_our_names(labels.in_file(settings))
    return part | {labels.KEY: ours} if ours else part


def _written_with(facts: Facts, goal: Target) -> Written:
    """Returns the record of what a write would otherwise make the node forget."""
    written, default = with_running_settings(facts), gate.default_runtime(facts.file.settings)
    # To copy the flags' runtimes into the file brings in nothing that dockerd has not run with.
    if written.others_digest == gate.others_digest(facts.file.settings):
        written = replace(written, others_digest=gate.others_digest(goal.file.settings))
    earlier = written.default_runtime if default == RUNTIME_NAME else default
    return replace(written, kind=facts.snapshot.kind, default_runtime=earlier)


def _awaited_default(facts: Facts) -> str | None:
    """Returns NVIDIA's runtime, if it is the default in the file but not yet in dockerd."""
    engine, setup = facts.snapshot.engine, facts.snapshot.dockerd
    wanted = gate.default_runtime(facts.file.settings)
    if engine is None or setup is None or engine.default_runtime in (wanted, RUNTIME_NAME):
        return None
    return wanted if wanted in nvidia_runtimes(setup, facts.snapshot.toolkit) else None


def _reload_is_harmless(facts: Facts) -> bool:
    lost = runtimes.only_in_flags(facts.file.settings, facts.launch.flags)
    return not (lost or _has_new_labels(facts))


def _has_new_labels(facts: Facts) -> bool:
    engine, listed = facts.snapshot.engine, facts.file.settings.get(labels.KEY)
    live = engine.labels if engine else ()
    return isinstance(listed, list) and set(map(str, listed)) != set(live)


def _is_only_a_warning(step: Step) -> bool:
    return isinstance(step, CheckStart) and step.only_warn
