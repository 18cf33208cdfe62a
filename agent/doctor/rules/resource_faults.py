"""Checks that dockerd tells Swarm of each GPU once, by its full UUID."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.allocation import assignment
from agent.doctor.rules.entries import ResourceEntry
from agent.doctor.rules.resources import MOST_SPELT_OUT, TURN_GATE_ON, ResourceLists
from agent.gpus import offer, wiped
from agent.model.diagnosis import Fault, Remedy
from agent.model.phrases import listing, name_gpus
from agent.model.places import FileLocation
from agent.setup import blockers, gate_choice, options
from agent.setup.dockerd import WILL_NOT_START

_REJECTED = 'Once the toolkit reads it, a task that gets it fails to start: "unknown device".'
_BAD_FORMS = (
    (
        "count",
        "count-not-uuid",
        "A count stands in place of UUIDs",
        "Tasks are not told which GPU is theirs, and the toolkit takes the number for an index.",
    ),
    (
        "ungated-count",
        "count-not-uuid",
        "Only the gate can pick the GPUs for a count, and it is not dockerd's default runtime",
        "A task gets every GPU, or the one whose index is its number.",
    ),
    ("short", "truncated-uuid", "Only the start of the UUID is there", _REJECTED),
    ("stale", "stale-uuid", "This node has no such GPU to offer", _REJECTED),
    ("replica", "stale-uuid", "Only the gate understands replicas, and it is off", _REJECTED),
)


def faults(resources: ResourceLists) -> Iterator[Fault]:
    """Yields a fault for entries that are unparsable, wrong, repeated, missing or miscounted."""
    unparsable = list(_unparsable(resources))
    yield from unparsable
    for values in resources.lists:
        yield from _bad_values(resources, resources.reader.read(values))
        yield from _duplicates(resources, resources.reader.read(values))
    if resources.snapshot.engine is not None:
        live = resources.reader.read_texts(resources.snapshot.engine.resources)
        in_file = FileLocation(resources.setup.file)
        yield from _bad_values(
            resources,
            [entry._replace(place=in_file) for entry in live if entry.form == "ungated-count"],
        )
    if resources.setup.unparsable:
        return
    yield from _wiped(resources)
    yield from _missing(resources)
    yield from _miscounted(resources)
    yield from _missorted(resources)
    is_empty = (
        not resources.reader.read((*resources.in_flags, *resources.in_file)) and not unparsable
    )
    # While some GPUs are unknown, `gpus.lease` may cover them all.
    may_have_more = not resources.snapshot.gpus_complete and not resources.config.gpus.lease
    if is_empty and (resources.offered or may_have_more):
        yield _fault(
            resources,
            "not-advertised",
            "dockerd advertises no GPU.",
            'A service that reserves one stays pending: "insufficient resources".',
            [options.place_of(resources.setup, offer.KEY)],
        )


def _unparsable(resources: ResourceLists) -> Iterator[Fault]:
    code = "unparsable-resources"
    if not resources.is_list_of_strings:
        message = f'"{offer.KEY}" is not a list of strings.'
        place = options.place_of(resources.setup, offer.KEY)
        yield replace(_fault(resources, code, message, WILL_NOT_START, [place]), stops_dockerd=True)
    for values in resources.lists:
        for position, problem in blockers.bad_resources([value.text for value in values]):
            text, place = values[position]
            fault = _fault(resources, code, f"{problem}.", WILL_NOT_START, [place])
            if text in resources.mended:  # not about GPUs, so not the agent's to judge
                remedy = Remedy("repair-file", f"Correct the entry at {place}.", needs="restart")
                fault = replace(fault, remedies=(remedy,))
            yield replace(fault, stops_dockerd=True)


def _bad_values(resources: ResourceLists, listed: Sequence[ResourceEntry]) -> Iterator[Fault]:
    for form, code, problem, effect in _BAD_FORMS:
        if bad := [entry for entry in listed if entry.form == form]:
            message = f"{problem}: {listing((e.text[:80] for e in bad), most=MOST_SPELT_OUT)}."
            fault = _fault(resources, code, message, effect, [entry.place for entry in bad])
            awaits_gate = form in ("replica", "ungated-count") and gate_choice.is_wanted(
                resources.snapshot, resources.config
            )
            yield replace(fault, remedies=(TURN_GATE_ON,)) if awaits_gate else fault


def _duplicates(resources: ResourceLists, listed: Sequence[ResourceEntry]) -> Iterator[Fault]:
    counts = Counter(
        resources.reader.identity(e) for e in listed if not assignment.is_count(e.value)
    )
    if repeats := [entry for entry in listed if counts[resources.reader.identity(entry)] > 1]:
        names = name_gpus((e.device or e.value for e in repeats), resources.snapshot.gpus)
        effect = (
            "Under one kind Swarm takes every copy at once, so nothing is shared; under two "
            "it books the GPU twice. To share a GPU, use gpus.replicas."
        )
        message, places = f"The list repeats {names}.", [entry.place for entry in repeats]
        remedies = tuple(resources.one_kind_each()) or (resources.remedy,)
        yield Fault("duplicate-uuid", message, effect, tuple(places), remedies, "warning")


def _wiped(resources: ResourceLists) -> Iterator[Fault]:
    if gone := resources.wiped:
        places = tuple(e.place for e in resources.entries if (e.kind, e.value) in gone.entries)
        effect = "A task that Swarm gives one of them cannot start."
        yield Fault(wiped.CODE, gone.message, effect, places, (Remedy("check-evidence", gone.fix),))


def _missing(resources: ResourceLists) -> Iterator[Fault]:
    if resources.wiped and resources.wiped.has_left_mig_mode:  # its GPU is left out on purpose
        return
    listed = {
        e.device: e for each in resources.lists for e in resources.reader.read(each) if e.device
    }
    if (
        listed
        and not resources.counted
        and (missing := [device for device in resources.offered if device not in listed])
    ):
        message = f"There is no entry for {name_gpus(missing, resources.snapshot.gpus)}."
        place = next(iter(listed.values())).place
        fault = _fault(resources, "missing-gpu", message, "No task is given it.", [place])
        yield replace(fault, severity="warning")


def _miscounted(resources: ResourceLists) -> Iterator[Fault]:
    now = offer.counts_in((value.text for value in resources.base), resources.counted)
    right = offer.counts_in(resources.mended, resources.counted)
    if resources.gated and now and right and sorted(now) != sorted(right):
        message = f"The GPUs here make {listing(right)}, but the list has {listing(now)}."
        effect = "A GPU stays unused, or the gate refuses a task that Swarm has admitted."
        fault = _fault(resources, "missing-gpu", message, effect, [resources.base[0].place])
        yield replace(fault, severity="warning")


def _missorted(resources: ResourceLists) -> Iterator[Fault]:
    kinds = {e.device: e.kind for e in resources.reader.read_texts(resources.mended) if e.device}
    rules = resources.config.gpus.kinds
    moved = [
        entry
        for entry in resources.entries
        if kinds.get(entry.device or "", entry.kind) != entry.kind
        if entry.kind in rules or kinds[entry.device or ""] in rules
    ]
    if moved:
        names = name_gpus((entry.device or "" for entry in moved), resources.snapshot.gpus)
        message = f"There is no entry for {names} under the kind that gpus.kinds gives."
        effect = "A service that reserves that kind stays pending, or gets another model."
        fault = _fault(resources, "missing-gpu", message, effect, [entry.place for entry in moved])
        yield replace(fault, severity="warning")


def _fault(
    resources: ResourceLists, code: str, message: str, effect: str, places: Sequence[FileLocation]
) -> Fault:
    return Fault(code, message, effect, tuple(places), (resources.remedy,))
