"""Decides what daemon.json should hold, and how much of that is the agent's to write."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from agent.advertise.rules import gate, gate_notes
from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus import counts, devices, models, offer
from agent.model.daemon_json import DaemonJson
from agent.model.phrases import listing
from agent.model.plan import Facts
from agent.model.setup import WHAT_IT_IS, how_to_edit
from agent.setup import gate_choice, labels, versions
from agent.setup.runtimes import Settings
from agent.util.errors import AgentError

_OLD_MANAGERS = (
    "A manager on Docker 23.0.2 to 25.0.2 evicts tasks that hold counts. "
    "Check with `docker node ls` that the swarm has none."
)


@dataclass(frozen=True)
class Target:
    """Holds the daemon.json that a sync aims at, and what is left for others to change."""

    keys: dict[str, Any]  # the agent's keys, as they should be
    file: DaemonJson  # as the agent will leave it
    resources: tuple[str, ...]  # that dockerd will then advertise from its next start
    change: str  # what the agent's write does; it completes "it ..."
    owner: str | None  # who else controls the resources, if the agent only compares them
    left_to_owner: str  # what else should change
    notes: tuple[str, ...]
    counted: tuple[str, ...]  # the variables that the gate must take for counts
    knows_enough: bool  # NVML has told of every GPU that Swarm may have
    is_undecided: bool  # a note tells of something that only a person can settle

    @property
    def wanted_resources(self) -> tuple[str, ...]:
        """Returns the resource entries that dockerd should have, whoever is to write them."""
        return tuple(self.keys[offer.KEY])


def target(facts: Facts, config: Config) -> Target:
    """Works out the target for this node from its GPUs, its daemon.json and the config.

    Raises AgentError if two kinds differ only in case, or a switch to counts would evict tasks.
    """
    snapshot, before = facts.snapshot, facts.file
    configured = snapshot.configured or ()
    wanted = _wanted(facts, config)
    _refuse_clash(wanted.resources, config)
    owner = _owner(facts, config)
    resources = configured if owner else wanted.resources
    counted = counted_variables(facts, config)

    settings = gate.with_flags_runtimes(before.settings, facts.launch.flags)
    wants_gate = gate_choice.is_wanted(snapshot, config)
    gate_path = config.gate.path if wants_gate else None
    gate_keys = gate.keys(settings, gate_path, facts.written.default_runtime)
    notes = [*wanted.notes, *wanted.undecided, *models.notes(configured, resources, snapshot.gpus)]
    if wants_gate or not gate.needs_gate((*_live(facts), *resources), counted):
        notes += gate_notes.notes(snapshot, before.settings, gate_keys, config)
    elif "default-runtime" in gate_keys:
        gate_keys["default-runtime"] = RUNTIME_NAME
        notes.append("The gate stays on until dockerd no longer advertises replicas or counts.")

    if offer.counts_in(resources, counted) and not offer.counts_in(_live(facts), counted):
        notes += _check_managers(facts.manager_versions)

    keys = {offer.KEY: list(wanted.resources), **gate_keys}
    after = before
    if config.advertise.write and not facts.managed_by:
        after = before.with_settings(gate_keys if resources == configured else keys)
    # While dockerd runs, the file may get only the labels that it has already.
    if facts.stopped or (snapshot.engine is not None and not labels.pending(snapshot)):
        after = labels.written(after, labels.to_write(snapshot))
    unlisted = offer.difference(resources, wanted.resources, snapshot.kind, counted)
    left = _change(unlisted, after.settings, after.settings | keys)
    if left and facts.managed_by:
        notes.append(how_to_edit(str(before.path), facts.managed_by))
    if ours := labels.wanted(snapshot, config.advertise.labels):
        notes += _labels_left_to_others(facts, ours)
        if labels.FLAG not in facts.launch.flags:
            keys[labels.KEY] = labels.merged(labels.in_file(before.settings), ours)
    listed = offer.difference(configured, resources, snapshot.kind, counted)
    return Target(
        keys,
        after,
        resources,
        change=_change(listed, before.settings, after.settings),
        owner=owner,
        left_to_owner=left,
        notes=tuple(notes),
        counted=counted,
        knows_enough=_knows_enough(facts, config),
        is_undecided=bool(wanted.undecided),
    )


def _check_managers(known: tuple[str, ...] | None) -> list[str]:
    """Refuses counts under a manager that evicts them. Where that cannot be seen, it warns."""
    if known is None:
        return [_OLD_MANAGERS]
    if unfit := sorted(set(filter(versions.evicts_counts, known))):
        raise AgentError(
            f"The GPUs were not switched to counts: under a manager on Docker {listing(unfit)}, "
            "any node update evicts the tasks that hold one.",
            "Upgrade Docker on the managers to 25.0.3 or later, or set advertise.values to uuids.",
        )
    return []


def _knows_enough(facts: Facts, config: Config) -> bool:
    values = (offer.split_entry(entry)[1] for entry in facts.snapshot.configured or ())
    reading = facts.reading
    return reading.complete or devices.fails_only_on_kept_back(
        reading, facts.silent, values, config.gpus
    )


def counted_variables(facts: Facts, config: Config) -> tuple[str, ...]:
    """Returns the variables that hold a number of GPUs, will once the file is written, or did.

    A task that was assigned a count can reach the gate after the switch back to UUIDs.
    """
    snapshot = facts.snapshot
    either = (*(snapshot.configured or ()), *_wanted(facts, config).resources)
    upcoming = replace(snapshot, configured=either)
    return tuple(
        sorted({*snapshot.counted, *counts.counted_variables(upcoming, config, facts.inventory)})
    )


def _wanted(facts: Facts, config: Config) -> offer.Advertisement:
    snapshot = facts.snapshot
    return offer.wanted(
        snapshot.configured or (),
        snapshot.kind,
        replace(facts.reading, complete=_knows_enough(facts, config)),
        config,
        booting=facts.stopped,
        silent=facts.silent,
        counted=counts.counted_variables(snapshot, config, facts.inventory),
        keeps_wiped=facts.keeps_wiped,
    )


def _refuse_clash(resources: tuple[str, ...], config: Config) -> None:
    listed = dict(map(offer.split_entry, resources))
    for kind, other in itertools.product(config.gpus.kinds, listed):
        if kind in listed and kind != other and kind.upper() == other.upper():
            raise AgentError(
                f"The kinds {other} and {kind} differ only in case, so Swarm would give them one "
                "variable.",
                f"Rename {kind} in gpus.kinds.",
            )


def _labels_left_to_others(facts: Facts, ours: tuple[str, ...]) -> Iterator[str]:
    engine = facts.snapshot.engine
    has_them = engine is not None and set(labels.with_our_names(engine.labels)) == set(ours)
    if has_them or labels.to_write(facts.snapshot) is not None:
        return
    if labels.FLAG in facts.launch.flags:
        flags = " ".join(f"--{labels.FLAG} {label}" for label in ours)
        yield f"dockerd takes its labels from flags, so add these there: {flags}"
    else:
        yield (
            f"The labels in {facts.file.path} are not the agent's to write. `sync --print` shows "
            "them; apply them only with a restart, as a changed label can evict tasks."
        )


def _owner(facts: Facts, config: Config) -> str | None:
    if not config.advertise.write:
        return "another tool (advertise.write is false)"
    if offer.FLAG in facts.launch.flags:
        return f"dockerd's --{offer.FLAG} flags"
    if facts.managed_by:
        return f"{facts.file.path}, {WHAT_IT_IS[facts.managed_by]}"
    return None


def _live(facts: Facts) -> tuple[str, ...]:
    if facts.snapshot.engine is not None:
        return facts.snapshot.engine.resources
    # If it merely does not answer, it may well be running with the file's.
    return () if facts.stopped else facts.snapshot.configured or ()


def _change(to_resources: str, old: Settings, new: Settings) -> str:
    changes = [to_resources, labels.difference(labels.in_file(old), labels.in_file(new))]
    if gate.default_runtime(old) != gate.default_runtime(new):
        changes.append(f"makes {gate.default_runtime(new)} the default runtime")
    elif gate.runtimes(old) != gate.runtimes(new):
        changes.append(f"registers {RUNTIME_NAME}")
    return "; ".join(filter(None, changes))
