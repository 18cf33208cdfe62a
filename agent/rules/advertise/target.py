"""What daemon.json should hold, and how much of that is the agent's to write."""

from dataclasses import dataclass
from typing import Any

from agent.allocation.formats import RUNTIME_NAME
from agent.config import Config
from agent.model.daemon_json import DaemonJson
from agent.model.keeper import WHAT_IT_IS, how_to_edit
from agent.model.plan import Facts
from agent.rules.advertise import gate, gate_notes, offer


@dataclass(frozen=True)
class Target:
    keys: dict[str, Any]  # the agent's keys, as they should be
    file: DaemonJson  # as the agent will leave it
    resources: tuple[str, ...]  # that dockerd will then advertise from its next start
    change: str  # what the agent's write does; it completes "it ..."
    owner: str | None  # who else controls the resources, if the agent only compares them
    left_to_owner: str  # what else should change
    notes: tuple[str, ...]

    @property
    def wanted_resources(self) -> tuple[str, ...]:
        return tuple(self.keys[offer.KEY])


def target(facts: Facts, config: Config) -> Target:
    snapshot, before = facts.snapshot, facts.file
    configured = snapshot.configured or ()
    wanted = offer.wanted(configured, snapshot.kind, facts.reading, config, booting=facts.stopped)
    owner = _owner(facts, config)
    resources = configured if owner else wanted.resources

    settings = gate.with_flags_runtimes(before.settings, facts.launch.flags)
    gate_keys = gate.keys(settings, config, facts.written.default_runtime)
    notes = list(wanted.notes)
    if config.gate.enabled or not _needs_gate_for_replicas(facts, resources):
        notes += gate_notes.notes(snapshot, before.settings, gate_keys, config)
    elif "default-runtime" in gate_keys:
        gate_keys["default-runtime"] = RUNTIME_NAME
        notes.append("The gate stays on until dockerd no longer advertises replicas.")

    keys = {offer.KEY: list(wanted.resources), **gate_keys}
    after = before
    if config.advertise.write and not facts.keeper:
        after = before.with_settings(gate_keys if resources == configured else keys)
    left = _change(
        resources, wanted.resources, after.settings, after.settings | keys, snapshot.kind
    )
    if left and facts.keeper:
        notes.append(how_to_edit(str(before.path), facts.keeper))
    return Target(
        keys,
        after,
        resources,
        change=_change(configured, resources, before.settings, after.settings, snapshot.kind),
        owner=owner,
        left_to_owner=left,
        notes=tuple(notes),
    )


def _owner(facts: Facts, config: Config) -> str | None:
    if not config.advertise.write:
        return "another tool (advertise.write is false)"
    if offer.FLAG in facts.launch.flags:
        return f"dockerd's --{offer.FLAG} flags"
    if facts.keeper:
        return f"{facts.file.path}, {WHAT_IT_IS[facts.keeper]}"
    return None


def _needs_gate_for_replicas(facts: Facts, upcoming: tuple[str, ...]) -> bool:
    engine = facts.snapshot.engine
    if engine is not None:
        live = engine.resources
    elif facts.stopped:
        live = ()
    else:  # it does not answer, and may well be running with the file's
        live = facts.snapshot.configured or ()
    return gate.has_replicas((*live, *upcoming))


def _change(
    old_resources: tuple[str, ...],
    new_resources: tuple[str, ...],
    old: gate.Settings,
    new: gate.Settings,
    kind: str,
) -> str:
    changes = [offer.difference(old_resources, new_resources, kind)]
    if gate.default_runtime(old) != gate.default_runtime(new):
        changes.append(f"makes {gate.default_runtime(new)} the default runtime")
    elif gate.runtimes(old) != gate.runtimes(new):
        changes.append(f"registers {RUNTIME_NAME}")
    return "; ".join(filter(None, changes))
