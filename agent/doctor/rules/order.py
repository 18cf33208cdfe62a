"""Puts the fixes in an order in which no step breaks a task that could start before it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

from agent.gpus import offer
from agent.model.diagnosis import Fault, Remedy, RemedyKind
from agent.model.places import SNAP_UNIT
from agent.model.setup import DockerdSetup
from agent.setup.pending import RELOAD_THE_UNIT

_ORDER: tuple[RemedyKind, ...] = get_args(RemedyKind)
_MAX_SENTENCES = 4
_FATAL_IN_A_SWARM = ("live-restore", "swarm-refuses-setting")
_FOR_NEW_CONTAINERS = ("edit-toolkit", "upgrade-toolkit", "grant-access", "sync")


def merged(faults: Iterable[Fault]) -> list[Fault]:
    """Merges the faults into one for each code, in the order to fix them."""
    by_code: dict[str, list[Fault]] = {}
    for fault in faults:
        by_code.setdefault(fault.code, []).append(fault)
    return sorted(map(_merge, by_code.values()), key=_first_step)


def stops_dockerd(fault: Fault) -> bool:
    """Tells whether the fault keeps dockerd from starting, on any node or only in a swarm."""
    return fault.stops_dockerd or fault.code in _FATAL_IN_A_SWARM


def held_back(faults: list[Fault]) -> list[Fault]:
    """Leaves the automatic remedies to a person if dockerd would still not start after them.

    `--fix` writes no daemon.json that dockerd would not start with, nor what depends on it.
    """
    fatal = filter(stops_dockerd, faults)
    needs_a_person = any(not remedy.is_automatic for fault in fatal for remedy in fault.remedies)
    ready = {r.kind for fault in faults for r in fault.remedies if r.is_automatic}
    if not needs_a_person or "edit-daemon-json" not in ready:
        return faults

    def held(remedy: Remedy) -> Remedy:
        wait = "--fix leaves this to you for as long as dockerd would not start."
        return replace(remedy, wait=wait) if remedy.is_automatic else remedy

    return [replace(fault, remedies=tuple(map(held, fault.remedies))) for fault in faults]


def steps(faults: Sequence[Fault], setup: DockerdSetup, has_tasks: bool) -> tuple[Remedy, ...]:
    """Returns the distinct remedies in a safe order, with the steps that make them take effect."""
    remedies = _distinct(remedy for fault in faults for remedy in fault.remedies)
    kinds = {remedy.kind for remedy in remedies}
    planned = [remedy for remedy in remedies if remedy.kind != "apply"]
    if any(remedy.needs for remedy in remedies):
        planned.append(_apply(remedies, setup, _sync_would_restart(faults, setup)))
    if has_tasks and kinds.intersection(_FOR_NEW_CONTAINERS):
        text = (
            "Running tasks keep what they have. When their jobs allow, replace those that "
            "`swarm-gpu-agent status` flags: `docker service update --force SERVICE`."
        )
        planned.append(Remedy("replace-tasks", text))
    return tuple(sorted(planned, key=lambda remedy: _ORDER.index(remedy.kind)))


def start_command(setup: DockerdSetup) -> str:
    """Returns the commands, in backticks, that start dockerd's unit even if it has failed."""
    unit = setup.unit.name.removesuffix(".service")
    return f"`systemctl reset-failed {unit}; systemctl start {unit}`"


def _sync_would_restart(faults: Sequence[Fault], setup: DockerdSetup) -> bool:
    """Tells whether `sync --restart-docker` would make the restart that the remedies need.

    That command checks the file first, and rolls back. But it restarts only for `restart-pending`.
    """
    if setup.managed_by or offer.FLAG in setup.flags:
        return False
    return all(
        fault.code == "restart-pending" or any(edit.path == (offer.KEY,) for edit in remedy.edits)
        for fault in faults
        for remedy in fault.remedies
        if remedy.needs == "restart"
    )


def _apply(remedies: Sequence[Remedy], setup: DockerdSetup, by_sync: bool) -> Remedy:
    unit = setup.unit.name.removesuffix(".service")
    edits_unit = setup.unit.is_edited or any(r.kind == "edit-flags" for r in remedies)
    first = f"{RELOAD_THE_UNIT}, and then " if edits_unit else ""
    if setup.managed_by == "nixos":
        text = "Drain the node, as a restart stops every container. Run `nixos-rebuild switch`."
        return Remedy("apply", text, needs="restart")
    if setup.stopped:
        return Remedy(
            "apply", f"Start dockerd: run {first}{start_command(setup)}.", needs="restart"
        )
    if all(remedy.needs != "restart" for remedy in remedies):
        # The snap's unit has no command to reload it.
        verb = "kill --kill-who=main --signal=HUP" if setup.unit.name == SNAP_UNIT else "reload"
        return Remedy("apply", f"Run `systemctl {verb} {unit}`.", needs="reload")
    text = f"Drain the node, as a restart stops every container. Run {first}"
    command = "swarm-gpu-agent sync --restart-docker"
    if edits_unit or not by_sync:
        command = f"systemctl restart {unit}"
    return Remedy("apply", f"{text}`{command}`.", needs="restart")


def _merge(alike: list[Fault]) -> Fault:
    gravest = min(alike, key=lambda fault: fault.severity != "critical")
    sentences = list(dict.fromkeys(fault.message for fault in alike))
    if len(sentences) > _MAX_SENTENCES:
        sentences[_MAX_SENTENCES:] = ["There are more like these."]
    return replace(
        gravest,
        message=" ".join(sentences),
        places=tuple(dict.fromkeys(place for fault in alike for place in fault.places)),
        remedies=_distinct(remedy for fault in alike for remedy in fault.remedies),
    )


def _distinct(remedies: Iterable[Remedy]) -> tuple[Remedy, ...]:
    return tuple({(remedy.text, remedy.needs): remedy for remedy in remedies}.values())


def _first_step(fault: Fault) -> int:
    return min((_ORDER.index(remedy.kind) for remedy in fault.remedies), default=len(_ORDER))
