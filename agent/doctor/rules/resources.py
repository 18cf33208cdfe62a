"""Reads dockerd's lists of GPUs for doctor, and works out what would put them right."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from agent.allocation import assignment
from agent.config.schema import Config
from agent.doctor.rules import entries
from agent.gpus import offer, wiped
from agent.gpus.counts import counted_variables
from agent.model.diagnosis import Edit, Remedy
from agent.model.phrases import listing
from agent.model.setup import DockerdSetup
from agent.model.snapshot import Snapshot
from agent.setup import options

TURN_GATE_ON = Remedy("sync", "Run `swarm-gpu-agent sync`, which turns the gate on.")
SYNC_AND_RESTART = Remedy(
    "sync",
    "Drain the node, as a restart stops every container. Run `swarm-gpu-agent sync "
    "--restart-docker`.",
)
_APPLY_PRINTED = Remedy(
    "sync", "Run `swarm-gpu-agent sync`, then apply what `sync --print` shows.", needs="restart"
)
MOST_SPELT_OUT = 4


class ResourceLists:
    """Holds the lists in dockerd's flags and file, and any under a misspelt or misplaced key."""

    def __init__(
        self, snapshot: Snapshot, setup: DockerdSetup, config: Config, gated: bool
    ) -> None:
        self.snapshot, self.setup, self.config, self.gated = snapshot, setup, config, gated
        self._strays = [s for s in options.strays(setup.settings) if s.meant == offer.KEY]
        self.in_flags = options.flag_values(setup, offer.FLAG)
        self.in_file = options.file_values(setup, offer.KEY, setup.settings.get(offer.KEY))
        ignored = [v for s in self._strays for v in options.file_values(setup, s.key, s.value)]
        self.lists = (self.in_flags, self.in_file, ignored)
        # Where file and flags conflict, the flags are to go, and the file takes over what they had.
        in_effect = [*self.in_file, *self.in_flags]
        self.base = in_effect or ignored
        self.counted = counted_variables(snapshot, config, None)
        pairs = (offer.split_entry(value.text) for value in in_effect)
        self.wiped = wiped.instances(pairs, snapshot.kind, snapshot.reading, config, self.counted)
        self.reader = entries.EntryReader(
            snapshot, [*in_effect, *ignored], gated, self.counted, self.wiped is not None
        )
        self.entries = self.reader.read(self.base)
        self.variables = entries.variables(self.entries)  # that Swarm sets, or was meant to

    @cached_property
    def mended_variables(self) -> list[str]:
        """Returns the variables that Swarm sets once the list is right."""
        return entries.variables(self.reader.read_texts(self.mended))

    @cached_property
    def devices(self) -> list[str]:
        """Returns this node's devices that Swarm hands out now, or will once the list is right."""
        live = self.snapshot.engine.resources if self.snapshot.engine else ()
        named = [e.device for e in self.reader.read_texts((*live, *self.mended)) if e.device]
        return [*named, *self.offered] if self._has_counts else named

    @cached_property
    def wait(self) -> str:
        """Returns why tasks would break if the toolkit honoured their assignments now, or ""."""
        engine, setup = self.snapshot.engine, self.setup
        if setup.unparsable or setup.unit.is_edited or not (engine or setup.stopped):
            return "Not before dockerd is known to advertise full UUIDs: tasks could fail to start."
        gets_mended = (
            self.remedy.is_automatic and self.config.advertise.write and not setup.managed_by
        )
        upcoming = self.reader.read_texts(self.mended) if gets_mended else self.entries
        live = self.reader.read_texts(engine.resources if engine else ())
        usable = ("right", "short") if self.gated else ("right",)
        keeps_kinds = set(entries.variables(live)).issubset(self.mended_variables)
        if keeps_kinds and all(entry.form in usable for entry in (*live, *upcoming)):
            return ""
        return "Not before dockerd runs with the right UUIDs: until then, it would break tasks."

    @cached_property
    def remedy(self) -> Remedy:
        """Returns the step that puts the list right, or what must happen before it can be."""
        setup = self.setup
        if not self.snapshot.gpus_complete:
            text = "Put the GPU list right; run doctor again for that once NVML lists every GPU."
            return Remedy("edit-daemon-json", text, needs="restart")
        if setup.unparsable:
            return Remedy("repair-file", f"Run doctor again once {setup.file} parses.")
        if self._has_counts:  # the gate must learn of them first, which is for `sync` to do
            return SYNC_AND_RESTART if self.config.advertise.write else _APPLY_PRINTED
        if self._wanted.undecided and list(self.mended) == [value.text for value in self.base]:
            return Remedy("edit-daemon-json", " ".join(self._wanted.undecided), needs="restart")
        return self._make_it_list(self.mended)

    @property
    def _has_counts(self) -> bool:
        return self.config.advertise.values == "count" or bool(self.counted)

    def _make_it_list(self, resources: Sequence[str]) -> Remedy:
        setup, mended = self.setup, self.reader.read_texts(resources)
        wanted = listing((entry.text for entry in mended), most=MOST_SPELT_OUT) or "no GPU"
        if len(mended) > MOST_SPELT_OUT:
            wanted += " (`swarm-gpu-agent sync --print` has them all)"
        wanted += ", and no other GPU entry." if self.entries else "."
        kept_kinds = {entry.kind for entry in mended}
        lost_kinds = dict.fromkeys(e.kind for e in self.entries if e.kind not in kept_kinds)
        if lost_kinds:
            wanted += (
                f" That drops the kind {listing(lost_kinds)}: see that no service reserves it."
            )
        if self._has_new_card:
            wanted = " ".join((wanted, *self._wanted.undecided))
        if self.in_flags and offer.KEY not in setup.settings:
            file = self.in_flags[0].place.file
            text = f"In {file}, make the --{offer.FLAG} flags list {wanted}"
            return Remedy("edit-flags", text, needs="restart")
        edits = [Edit((offer.KEY,), list(resources))]
        text = f'In {setup.file}, make "{offer.KEY}" list {wanted}'
        if not (self.in_file or self.in_flags):
            for stray in self._strays:
                edits.append(Edit(stray.path))
                text += f' Remove "{".".join(stray.path)}".'
        by_hand = bool(lost_kinds) or not self.is_list_of_strings
        return Remedy("edit-daemon-json", text, tuple(edits), "restart", by_hand=by_hand)

    def stray_remedies(self) -> Iterator[Remedy]:
        """Yields a remedy for each list under a misspelt or misplaced key."""
        for stray in self._strays:
            values = options.file_values(self.setup, stray.key, stray.value)
            if not (self.in_file or self.in_flags):
                yield self.remedy
            else:
                has_more = len(self.reader.read(values)) < len(values)
                text = f'Remove "{stray.path[-1]}" from {self.setup.file}'
                text += ", but keep any entry that you still want." if has_more else "."
                yield Remedy("edit-daemon-json", text, (Edit(stray.path),), by_hand=has_more)

    def takeover_remedies(self) -> Iterator[Remedy]:
        """Yields the remedy that moves the flags' entries to the file, for when the flags go."""
        if self.in_flags and list(self.mended) != [value.text for value in self.in_file]:
            yield self.remedy

    @property
    def is_list_of_strings(self) -> bool:
        """Tells whether the file's resource list is absent or is a list of strings."""
        listed = self.setup.settings.get(offer.KEY)
        return listed is None or (
            isinstance(listed, list) and all(isinstance(i, str) for i in listed)
        )

    @cached_property
    def offered(self) -> tuple[str, ...]:
        """Returns the ids of the devices that the config offers to Swarm."""
        return offer.offered(self.snapshot.reading, self.config)

    @property
    def mended(self) -> tuple[str, ...]:
        """Returns the whole list as it should be, including entries that are not GPUs."""
        return self._wanted.resources

    @cached_property
    def _wanted(self) -> offer.Advertisement:
        """Works out the right list as `sync` does, but clears other kinds of wrong GPUs too."""
        kept: dict[object, str] = {}
        for value in self.base:
            found = self.reader.read([value])
            is_bare_gpu = "=" not in value.text and ("GPU-" in value.text or value.text.isdigit())
            if not found and not is_bare_gpu:
                kept.setdefault(value.text, value.text)
            for entry in found:
                # A stale entry shows which kind a new card has come for.
                is_clue = assignment.is_full_uuid(entry.value) and self._has_new_card
                if entry.device or entry.form in ("unknown", "right") or is_clue:
                    identity = self.reader.identity(entry)
                    kept.setdefault((entry.kind, identity), f"{entry.kind}={identity}")
        kinds = [e.kind for e in self.entries if not assignment.names_mig_device(e.value)]
        kinds = [kind for kind in kinds if kind not in self.config.gpus.kinds]
        kind = self.snapshot.kind
        if kinds and kind not in kinds and not self.config.resource_kind:
            kind = kinds[0]
        current, reading = list(kept.values()), self.snapshot.reading
        return offer.wanted(
            current, kind, reading, self.config, self.setup.stopped, counted=self.counted
        )

    @property
    def _has_new_card(self) -> bool:
        return not {entry.device for entry in self.entries}.issuperset(self.offered)

    def one_kind_each(self) -> Iterator[Remedy]:
        """Yields the remedies for a GPU that is listed under more than one kind.

        A service may reserve either kind, so it is for a person to take the GPU from one.
        """
        first: dict[str, str] = {}
        mended = self.reader.read_texts(self.mended)
        extra = [e for e in mended if first.setdefault(self.reader.identity(e), e.kind) != e.kind]
        if not extra or not self.snapshot.gpus_complete:
            return
        if list(self.mended) != [value.text for value in self.base]:
            yield self.remedy
        texts = [entry.text for entry in extra]
        remedy = self._make_it_list([text for text in self.mended if text not in texts])
        moves = dict.fromkeys(f"{e.kind} to {first[self.reader.identity(e)]}" for e in extra)
        file = self.base[0].place.file if remedy.kind == "edit-flags" else self.setup.file
        text = (
            f"Move the services that reserve {listing(moves)}, and set gpus.replicas if they are "
            f"to share a GPU. Then remove {listing(texts, most=len(texts))} from {file}."
        )
        yield replace(remedy, text=text, by_hand=True)
