"""Whether dockerd tells Swarm of each GPU once, by its full UUID."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from agent.allocation import assignment
from agent.config import Config
from agent.model.diagnosis import Edit, Fault, Remedy
from agent.model.seen import Snapshot
from agent.model.setup import DockerdSetup, Place
from agent.phrases import listing, name_gpus
from agent.rules.advertise import blockers, offer
from agent.rules.advertise.counted_cards import counted_variables
from agent.rules.doctor import entries, options
from agent.rules.doctor.dockerd import WILL_NOT_START
from agent.rules.doctor.entries import Entry

TURN_GATE_ON = Remedy("sync", "Run `swarm-gpu-agent sync`, which turns the gate on.")
SYNC_AND_RESTART = Remedy(
    "sync",
    "Drain the node, as a restart stops every container. Run `swarm-gpu-agent sync "
    "--restart-docker`.",
)
_APPLY_PRINTED = Remedy(
    "sync", "Run `swarm-gpu-agent sync`, then apply what `sync --print` shows.", needs="restart"
)
_MOST_SPELT_OUT = 4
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


class Resources:
    """The lists in dockerd's flags and file, and any that a slip keeps dockerd from reading."""

    def __init__(
        self, snapshot: Snapshot, setup: DockerdSetup, config: Config, gated: bool
    ) -> None:
        self._snapshot, self._setup, self._config, self._gated = snapshot, setup, config, gated
        self._strays = [s for s in options.strays(setup.settings) if s.meant == offer.KEY]
        self._in_flags = options.flag_values(setup, offer.FLAG)
        self._in_file = options.file_values(setup, offer.KEY, setup.settings.get(offer.KEY))
        ignored = [v for s in self._strays for v in options.file_values(setup, s.key, s.value)]
        self._lists = (self._in_flags, self._in_file, ignored)
        # Where file and flags conflict, the flags are to go, and the file takes over what they had.
        in_effect = [*self._in_file, *self._in_flags]
        self._base = in_effect or ignored
        self._counted = counted_variables(snapshot, config, None)
        self._reader = entries.Reader(snapshot, [*in_effect, *ignored], gated, self._counted)
        self._entries = self._reader.read(self._base)
        self.variables = entries.variables(self._entries)  # that Swarm sets, or was meant to

    @cached_property
    def mended_variables(self) -> list[str]:
        """Those that Swarm sets once the list is right."""
        return entries.variables(self._reader.read_texts(self._mended))

    @cached_property
    def devices(self) -> list[str]:
        """Those of this node that Swarm hands out now, or will once the list is right."""
        live = self._snapshot.engine.resources if self._snapshot.engine else ()
        named = [e.device for e in self._reader.read_texts((*live, *self._mended)) if e.device]
        return [*named, *self._offered] if self._has_counts else named

    @cached_property
    def wait(self) -> str:
        """Why it would break tasks to have the toolkit honour their assignments now."""
        engine, setup = self._snapshot.engine, self._setup
        if setup.unparsable or setup.unit.is_edited or not (engine or setup.stopped):
            return "Not before dockerd is known to advertise full UUIDs: tasks could fail to start."
        gets_mended = self.remedy.is_automatic and self._config.advertise.write and not setup.keeper
        upcoming = self._reader.read_texts(self._mended) if gets_mended else self._entries
        live = self._reader.read_texts(engine.resources if engine else ())
        usable = ("right", "short") if self._gated else ("right",)
        keeps_kinds = set(entries.variables(live)).issubset(self.mended_variables)
        if keeps_kinds and all(entry.form in usable for entry in (*live, *upcoming)):
            return ""
        return "Not before dockerd runs with the right UUIDs: until then, it would break tasks."

    @cached_property
    def remedy(self) -> Remedy:
        setup = self._setup
        if not self._snapshot.gpus_complete:
            text = "Put the GPU list right; run doctor again for that once NVML lists every GPU."
            return Remedy("edit-daemon-json", text, needs="restart")
        if setup.unparsable:
            return Remedy("repair-file", f"Run doctor again once {setup.file} parses.")
        if self._has_counts:  # the gate must learn of them first, which is for `sync` to do
            return SYNC_AND_RESTART if self._config.advertise.write else _APPLY_PRINTED
        if self._wanted.undecided and list(self._mended) == [value.text for value in self._base]:
            return Remedy("edit-daemon-json", " ".join(self._wanted.undecided), needs="restart")
        return self._make_it_list(self._mended)

    @property
    def _has_counts(self) -> bool:
        return self._config.advertise.values == "count" or bool(self._counted)

    def _make_it_list(self, resources: Sequence[str]) -> Remedy:
        setup, mended = self._setup, self._reader.read_texts(resources)
        wanted = listing((entry.text for entry in mended), most=_MOST_SPELT_OUT) or "no GPU"
        if len(mended) > _MOST_SPELT_OUT:
            wanted += " (`swarm-gpu-agent sync --print` has them all)"
        wanted += ", and no other GPU entry." if self._entries else "."
        kept_kinds = {entry.kind for entry in mended}
        lost_kinds = dict.fromkeys(e.kind for e in self._entries if e.kind not in kept_kinds)
        if lost_kinds:
            wanted += (
                f" That drops the kind {listing(lost_kinds)}: see that no service reserves it."
            )
        if self._has_new_card:
            wanted = " ".join((wanted, *self._wanted.undecided))
        if self._in_flags and offer.KEY not in setup.settings:
            file = self._in_flags[0].place.file
            text = f"In {file}, make the --{offer.FLAG} flags list {wanted}"
            return Remedy("edit-flags", text, needs="restart")
        edits = [Edit((offer.KEY,), list(resources))]
        text = f'In {setup.file}, make "{offer.KEY}" list {wanted}'
        if not (self._in_file or self._in_flags):
            for stray in self._strays:
                edits.append(Edit(stray.path))
                text += f' Remove "{".".join(stray.path)}".'
        by_hand = bool(lost_kinds) or not self._is_list_of_strings
        return Remedy("edit-daemon-json", text, tuple(edits), "restart", by_hand=by_hand)

    def faults(self) -> Iterator[Fault]:
        unparsable = list(self._unparsable())
        yield from unparsable
        for values in self._lists:
            yield from self._bad_values(self._reader.read(values))
            yield from self._duplicates(self._reader.read(values))
        if self._snapshot.engine is not None:
            live = self._reader.read_texts(self._snapshot.engine.resources)
            in_file = Place(self._setup.file)
            yield from self._bad_values(
                [entry._replace(place=in_file) for entry in live if entry.form == "ungated-count"]
            )
        if self._setup.unparsable:
            return
        yield from self._missing()
        yield from self._miscounted()
        yield from self._missorted()
        is_empty = not self._reader.read((*self._in_flags, *self._in_file)) and not unparsable
        if is_empty and (self._offered or not self._snapshot.gpus_complete):
            yield self._fault(
                "not-advertised",
                "dockerd advertises no GPU.",
                'A service that reserves one stays pending: "insufficient resources".',
                [options.place_of(self._setup, offer.KEY)],
            )

    def stray_remedies(self) -> Iterator[Remedy]:
        for stray in self._strays:
            values = options.file_values(self._setup, stray.key, stray.value)
            if not (self._in_file or self._in_flags):
                yield self.remedy
            else:
                has_more = len(self._reader.read(values)) < len(values)
                text = f'Remove "{stray.path[-1]}" from {self._setup.file}'
                text += ", but keep any entry that you still want." if has_more else "."
                yield Remedy("edit-daemon-json", text, (Edit(stray.path),), by_hand=has_more)

    def takeover_remedies(self) -> Iterator[Remedy]:
        """For the flags' entries, when those flags are removed."""
        if self._in_flags and list(self._mended) != [value.text for value in self._in_file]:
            yield self.remedy

    @property
    def _is_list_of_strings(self) -> bool:
        listed = self._setup.settings.get(offer.KEY)
        return listed is None or (
            isinstance(listed, list) and all(isinstance(i, str) for i in listed)
        )

    @cached_property
    def _offered(self) -> tuple[str, ...]:
        return offer.offered(self._snapshot.reading, self._config)

    @property
    def _mended(self) -> tuple[str, ...]:
        return self._wanted.resources

    @cached_property
    def _wanted(self) -> offer.Advertisement:
        """`sync` looks after its own kinds; this clears the others of wrong GPUs, too."""
        kept: dict[object, str] = {}
        for value in self._base:
            found = self._reader.read([value])
            is_bare_gpu = "=" not in value.text and ("GPU-" in value.text or value.text.isdigit())
            if not found and not is_bare_gpu:
                kept.setdefault(value.text, value.text)
            for entry in found:
                # A stale entry shows which kind a new card has come for.
                is_clue = assignment.is_full_uuid(entry.value) and self._has_new_card
                if entry.device or entry.form in ("unknown", "right") or is_clue:
                    identity = self._reader.identity(entry)
                    kept.setdefault((entry.kind, identity), f"{entry.kind}={identity}")
        kinds = [e.kind for e in self._entries if not assignment.names_mig_device(e.value)]
        kinds = [kind for kind in kinds if kind not in self._config.gpus.kinds]
        kind = self._snapshot.kind
        if kinds and kind not in kinds and not self._config.resource_kind:
            kind = kinds[0]
        current, reading = list(kept.values()), self._snapshot.reading
        return offer.wanted(
            current, kind, reading, self._config, self._setup.stopped, counted=self._counted
        )

    @property
    def _has_new_card(self) -> bool:
        return not {entry.device for entry in self._entries}.issuperset(self._offered)

    def _unparsable(self) -> Iterator[Fault]:
        code = "unparsable-resources"
        if not self._is_list_of_strings:
            message = f'"{offer.KEY}" is not a list of strings.'
            place = options.place_of(self._setup, offer.KEY)
            yield replace(self._fault(code, message, WILL_NOT_START, [place]), stops_dockerd=True)
        for values in self._lists:
            for position, problem in blockers.bad_resources([value.text for value in values]):
                text, place = values[position]
                fault = self._fault(code, f"{problem}.", WILL_NOT_START, [place])
                if text in self._mended:  # not about GPUs, so not the agent's to judge
                    remedy = Remedy(
                        "repair-file", f"Correct the entry at {place}.", needs="restart"
                    )
                    fault = replace(fault, remedies=(remedy,))
                yield replace(fault, stops_dockerd=True)

    def _bad_values(self, listed: Sequence[Entry]) -> Iterator[Fault]:
        for form, code, problem, effect in _BAD_FORMS:
            if bad := [entry for entry in listed if entry.form == form]:
                message = f"{problem}: {listing((e.text[:80] for e in bad), most=_MOST_SPELT_OUT)}."
                fault = self._fault(code, message, effect, [entry.place for entry in bad])
                awaits_gate = form in ("replica", "ungated-count") and self._config.gate.enabled
                yield replace(fault, remedies=(TURN_GATE_ON,)) if awaits_gate else fault

    def _duplicates(self, listed: Sequence[Entry]) -> Iterator[Fault]:
        counts = Counter(
            self._reader.identity(e) for e in listed if not assignment.is_count(e.value)
        )
        if repeats := [entry for entry in listed if counts[self._reader.identity(entry)] > 1]:
            names = name_gpus((e.device or e.value for e in repeats), self._snapshot.gpus)
            effect = (
                "Under one kind Swarm takes every copy at once, so nothing is shared; under two "
                "it books the GPU twice. To share a GPU, use gpus.replicas."
            )
            message, places = f"The list repeats {names}.", [entry.place for entry in repeats]
            remedies = tuple(self._one_kind_each()) or (self.remedy,)
            yield Fault("duplicate-uuid", message, effect, tuple(places), remedies, "warning")

    def _one_kind_each(self) -> Iterator[Remedy]:
        """A service may reserve either kind, so it is for a person to take a GPU from one."""
        first: dict[str, str] = {}
        mended = self._reader.read_texts(self._mended)
        extra = [e for e in mended if first.setdefault(self._reader.identity(e), e.kind) != e.kind]
        if not extra or not self._snapshot.gpus_complete:
            return
        if list(self._mended) != [value.text for value in self._base]:
            yield self.remedy
        texts = [entry.text for entry in extra]
        remedy = self._make_it_list([text for text in self._mended if text not in texts])
        moves = dict.fromkeys(f"{e.kind} to {first[self._reader.identity(e)]}" for e in extra)
        file = self._base[0].place.file if remedy.kind == "edit-flags" else self._setup.file
        text = (
            f"Move the services that reserve {listing(moves)}, and set gpus.replicas if they are "
            f"to share a GPU. Then remove {listing(texts, most=len(texts))} from {file}."
        )
        yield replace(remedy, text=text, by_hand=True)

    def _missing(self) -> Iterator[Fault]:
        listed = {e.device: e for each in self._lists for e in self._reader.read(each) if e.device}
        if (
            listed
            and not self._counted
            and (missing := [device for device in self._offered if device not in listed])
        ):
            message = f"There is no entry for {name_gpus(missing, self._snapshot.gpus)}."
            place = next(iter(listed.values())).place
            fault = self._fault("missing-gpu", message, "No task is given it.", [place])
            yield replace(fault, severity="warning")

    def _miscounted(self) -> Iterator[Fault]:
        now = offer.counts_in((value.text for value in self._base), self._counted)
        right = offer.counts_in(self._mended, self._counted)
        if self._gated and now and right and sorted(now) != sorted(right):
            message = f"The GPUs here make {listing(right)}, but the list has {listing(now)}."
            effect = "A GPU stays unused, or the gate refuses a task that Swarm has admitted."
            fault = self._fault("missing-gpu", message, effect, [self._base[0].place])
            yield replace(fault, severity="warning")

    def _missorted(self) -> Iterator[Fault]:
        kinds = {e.device: e.kind for e in self._reader.read_texts(self._mended) if e.device}
        rules = self._config.gpus.kinds
        moved = [
            entry
            for entry in self._entries
            if kinds.get(entry.device or "", entry.kind) != entry.kind
            if entry.kind in rules or kinds[entry.device or ""] in rules
        ]
        if moved:
            names = name_gpus((entry.device or "" for entry in moved), self._snapshot.gpus)
            message = f"There is no entry for {names} under the kind that gpus.kinds gives."
            effect = "A service that reserves that kind stays pending, or gets another model."
            fault = self._fault("missing-gpu", message, effect, [entry.place for entry in moved])
            yield replace(fault, severity="warning")

    def _fault(self, code: str, message: str, effect: str, places: Sequence[Place]) -> Fault:
        return Fault(code, message, effect, tuple(places), (self.remedy,))
