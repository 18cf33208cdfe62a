"""Whether dockerd tells Swarm of each GPU once, by its full UUID."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from agent.allocation import assignment
from agent.config import Config
from agent.model import NvmlReading, Snapshot
from agent.phrases import listing, name_gpus
from agent.rules import advertise, startup
from agent.rules.doctor import options
from agent.rules.doctor.options import Value
from agent.rules.doctor.startup import WILL_NOT_START
from agent.setup import DockerdSetup, Edit, Fault, Place, Remedy

Form = Literal["right", "count", "short", "stale", "unknown"]

_MOST_SPELT_OUT = 4
_REJECTED = 'Once the toolkit reads it, a task that gets it fails to start: "unknown device".'
_BAD_VALUES = (
    (
        "count-not-uuid",
        "count",
        "{} is a count, not a UUID.",
        "Tasks are not told which GPU is theirs, and the toolkit takes the number for an index.",
    ),
    ("truncated-uuid", "short", "{} has only the start of a UUID.", _REJECTED),
    ("stale-uuid", "stale", "{} names no GPU on this node.", _REJECTED),
)


class Entry(NamedTuple):
    kind: str
    value: str
    form: Form
    gpu: str | None  # the one on this node that it means
    place: Place


class Resources:
    """The lists in dockerd's flags and file, and any that a slip keeps dockerd from reading."""

    def __init__(self, snapshot: Snapshot, setup: DockerdSetup, config: Config, gated: bool):
        self._snapshot, self._setup, self._config, self._gated = snapshot, setup, config, gated
        self._reading = NvmlReading(snapshot.gpus, snapshot.gpus_complete)
        self._strays = [s for s in options.strays(setup.settings) if s.meant == advertise.KEY]
        self._in_flags = options.flag_values(setup, advertise.FLAG)
        self._in_file = options.file_values(setup, advertise.KEY, setup.settings.get(advertise.KEY))
        ignored = [v for s in self._strays for v in options.file_values(setup, s.path[0], s.value)]
        self._lists = (self._in_flags, self._in_file, ignored)
        # Where file and flags conflict, the flags are to go.
        self._base = self._in_file or self._in_flags or ignored
        self._flags_rule = bool(self._in_flags) and advertise.KEY not in setup.settings
        kinds = [entry.kind for entry in self._gpu_entries(self._base)]
        keeps_kind = config.resource_kind or snapshot.kind in kinds
        self._kind = snapshot.kind if keeps_kind else next(iter(kinds), snapshot.kind)
        self._mended = self._mend()

    @property
    def variables(self) -> list[str]:
        """Those that Swarm sets, or was meant to."""
        return _variables(self._gpu_entries(self._base))

    @property
    def mended_variables(self) -> list[str]:
        """Those that Swarm sets once the list is right."""
        return _variables(self._gpu_entries(self._values(self._mended)))

    @property
    def wait(self) -> str:
        """Why it would break tasks to have the toolkit honour their assignments now."""
        engine, setup = self._snapshot.engine, self._setup
        if setup.unparsable or not (engine or setup.stopped):
            return "Not before dockerd is known to advertise full UUIDs: tasks could fail to start."
        may_edit = self._config.advertise.write
        upcoming = self._values(self._mended) if self.remedy.edits and may_edit else self._base
        live = self._gpu_entries(self._values(engine.resources if engine else ()))
        keeps_kinds = set(_variables(live)).issubset(self.mended_variables)
        usable = ("right", "short") if self._gated else ("right",)
        if keeps_kinds and all(e.form in usable for e in (*live, *self._gpu_entries(upcoming))):
            return ""
        return "Not before dockerd runs with full UUIDs: until then, it would break every task."

    @property
    def remedy(self) -> Remedy:
        setup = self._setup
        if not self._reading.complete:
            text = "Put the GPU list right; run doctor again for that once NVML lists every GPU."
            return Remedy("edit-daemon-json", text, needs="restart")
        entries = advertise.gpu_entries(self._mended, self._kind)
        wanted = listing(entries, most=_MOST_SPELT_OUT) or "no GPU"
        if len(entries) > _MOST_SPELT_OUT:
            wanted += " (`swarm-gpu-agent sync --print` has them all)"
        if self._flags_rule:
            file = self._in_flags[0].place.file
            text = f"In {file}, make the --{advertise.FLAG} flags list {wanted}."
            return Remedy("edit-flags", text, needs="restart")
        if setup.unparsable:
            return Remedy("repair-file", f"Run doctor again once {setup.file} parses.")
        text = f'In {setup.file}, make "{advertise.KEY}" list {wanted}.'
        edits = (*(Edit(s.path) for s in self._strays), Edit((advertise.KEY,), list(self._mended)))
        return Remedy("edit-daemon-json", text, edits, "restart")

    def faults(self) -> Iterator[Fault]:
        unparsable = list(self._unparsable())
        yield from unparsable
        for values in self._lists:
            yield from self._bad_values(self._gpu_entries(values))
        if self._setup.unparsable:
            return
        yield from self._missing()
        is_empty = not self._gpu_entries((*self._in_flags, *self._in_file)) and not unparsable
        if is_empty and (self._offered() or not self._reading.complete):
            yield self._fault(
                "not-advertised",
                "dockerd advertises no GPU.",
                'A service that reserves one stays pending: "insufficient resources".',
                options.place_of(self._setup, advertise.KEY),
            )

    def stray_remedies(self) -> Iterator[Remedy]:
        for stray in self._strays:
            if self._in_file or self._in_flags:
                text = f'Remove "{stray.path[-1]}" from {self._setup.file}.'
                yield Remedy("edit-daemon-json", text, (Edit(stray.path),))
            else:
                yield self.remedy

    def _unparsable(self) -> Iterator[Fault]:
        code, setup = "unparsable-resources", self._setup
        listed = setup.settings.get(advertise.KEY)
        is_list = isinstance(listed, list) and all(isinstance(item, str) for item in listed)
        if listed is not None and not is_list:
            place = options.place_of(setup, advertise.KEY)
            yield self._fault(code, "It is not a list of strings.", WILL_NOT_START, place)
        for values in self._lists:
            texts = [value.text for value in values]
            for position, problem in startup.bad_resources(texts):
                place = values[position].place
                fault = self._fault(code, f"{problem}.", WILL_NOT_START, place)
                if texts[position] in self._mended:  # not about GPUs, so not the agent's to judge
                    remedy = Remedy(
                        "repair-file", f"Correct the entry at {place}.", needs="restart"
                    )
                    fault = Fault(code, fault.message, fault.effect, (place,), (remedy,))
                yield fault

    def _bad_values(self, entries: list[Entry]) -> Iterator[Fault]:
        for code, form, message, effect in _BAD_VALUES:
            for entry in entries:
                if entry.form == form:
                    text = message.format(f'"{entry.kind}={entry.value}"')
                    yield self._fault(code, text, effect, entry.place)
        repeats = Counter(map(_identity, entries))
        for entry in entries:
            if repeats[_identity(entry)] > 1 and entry.form != "count":
                name = name_gpus([entry.gpu or entry.value], self._snapshot.gpus)
                effect = (
                    "Under one kind Swarm takes every copy at once, so nothing is shared; under "
                    "two it books the GPU twice. To share a GPU, use gpus.replicas."
                )
                message = f"{name} is listed more than once."
                yield self._fault("duplicate-uuid", message, effect, entry.place, "warning")

    def _missing(self) -> Iterator[Fault]:
        listed = {e.gpu: e for values in self._lists for e in self._gpu_entries(values) if e.gpu}
        if listed and (missing := [gpu for gpu in self._offered() if gpu not in listed]):
            message = f"There is no entry for {name_gpus(missing, self._snapshot.gpus)}."
            place = next(iter(listed.values())).place
            yield self._fault("missing-gpu", message, "No task is given it.", place, "warning")

    def _offered(self) -> list[str]:
        wanted = advertise.wanted((), self._kind, self._reading, self._config).resources
        entries = self._gpu_entries(self._values(wanted))
        return list(dict.fromkeys(entry.gpu for entry in entries if entry.gpu))

    def _mend(self) -> tuple[str, ...]:
        """`sync` looks after one kind; this clears the others of GPUs that are wrong, too."""
        kept: list[str] = []
        seen = set()
        for value in self._base:
            entries = self._gpu_entries([value])
            if not entries and not (assignment.names_device(value.text) or value.text.isdigit()):
                kept.append(value.text)
            for entry in entries:
                if entry.gpu and _identity(entry) not in seen:
                    seen.add(_identity(entry))
                    kept.append(f"{entry.kind}={''.join(_identity(entry))}")
        return advertise.wanted(kept, self._kind, self._reading, self._config).resources

    def _gpu_entries(self, values: Sequence[Value]) -> list[Entry]:
        toolkit = self._snapshot.toolkit
        named = toolkit.swarm_resource if toolkit else ()
        entries = []
        for text, place in values:
            kind, equals, value = map(str.strip, text.partition("="))
            is_gpu_kind = kind == self._snapshot.kind or assignment.variable_for(kind) in named
            if equals and (is_gpu_kind or advertise.gpu_kind([text])):
                entries.append(Entry(kind, value, *self._trace(value), place))
        return entries

    def _trace(self, value: str) -> tuple[Form, str | None]:
        if assignment.is_count(value):
            return "count", None
        gpu = assignment.expand(value, [gpu.uuid for gpu in self._snapshot.gpus])
        if gpu is None:
            return "stale" if self._reading.complete else "unknown", None
        if assignment.is_replica(value) and not self._gated:  # which only the gate understands
            return "stale", gpu
        return "right" if assignment.canonical(assignment.gpu_of(value)) == gpu else "short", gpu

    def _values(self, texts: Sequence[str]) -> list[Value]:
        return [Value(text, Place(self._setup.file)) for text in texts]

    def _fault(
        self,
        code: str,
        message: str,
        effect: str,
        place: Place,
        severity: Literal["warning", "critical"] = "critical",
    ) -> Fault:
        return Fault(code, message, effect, (place,), (self.remedy,), severity)


def _identity(entry: Entry) -> tuple[str, str]:
    """The GPU, and the suffix that tells its replicas apart."""
    gpu = assignment.gpu_of(entry.value)
    return entry.gpu or assignment.canonical(gpu), entry.value.removeprefix(gpu)


def _variables(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(assignment.variable_for(entry.kind) for entry in entries))
