"""Describes what `doctor` finds wrong with a node's set-up, and the remedies."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Any, Literal

from agent.model.places import FileLocation

# In the order in which they are safe: Swarm's values must be right before the toolkit reads them,
# and it must read them before it opens any GPU to a task.
RemedyKind = Literal[
    "check-evidence",
    "repair-file",
    "install-toolkit",
    "generate-cdi-spec",
    "edit-flags",
    "edit-daemon-json",
    "sync",
    "apply",
    "edit-toolkit",
    "upgrade-toolkit",
    "grant-access",
    "replace-tasks",
]
# From the best to the worst. A node that hands out no GPU has nothing to try.
TrialResult = Literal["nothing-to-try", "passed", "unknown", "failed"]


@dataclass(frozen=True)
class Edit:
    """Describes a change to one key of a config file, by its path through the nested tables."""

    path: tuple[str, ...]
    value: Any = None  # None removes the key

    def apply(self, settings: MutableMapping[str, Any]) -> None:
        """Sets or removes the key in place. Setting it creates any table that is missing."""
        *tables, key = self.path
        for name in tables:
            if not isinstance(settings.get(name), MutableMapping):
                if self.value is None:
                    return
                settings[name] = {}
            settings = settings[name]
        if self.value is not None:
            settings[key] = self.value
        elif key in settings:
            del settings[key]


@dataclass(frozen=True)
class Remedy:
    """Describes one step towards mending a fault, with the edits that carry it out, if any."""

    kind: RemedyKind
    text: str
    edits: tuple[Edit, ...] = ()  # to daemon.json under `edit-daemon-json`, else to config.toml
    needs: Literal["restart", "reload", ""] = ""  # of dockerd
    wait: str = ""  # why it is unsafe before the steps above it are done
    otherwise: str = ""  # another way, and its price
    by_hand: bool = False  # it gives something up, which is for a person to weigh

    @property
    def is_automatic(self) -> bool:
        """Tells whether the agent may apply it: it has edits, and needs no wait or person."""
        return bool(self.edits) and not (self.wait or self.by_hand)


@dataclass(frozen=True)
class Fault:
    """Describes one thing wrong with the node's set-up: its effect, its places and its remedies."""

    code: str
    message: str
    effect: str  # on tasks
    places: tuple[FileLocation, ...]
    remedies: tuple[Remedy, ...]
    severity: Literal["warning", "critical"] = "critical"
    stops_dockerd: bool = False


@dataclass(frozen=True)
class Diagnosis:
    """Holds `doctor`'s result for one node: the faults, and the ordered steps that mend them."""

    node: str
    faults: tuple[Fault, ...]  # in the order to fix them
    steps: tuple[Remedy, ...]
    notes: tuple[str, ...] = ()
    trial: TrialResult | None = None  # None without `--try`
    cuda: TrialResult | None = None  # of starting CUDA; None if no trial came that far

    @property
    def verdict(self) -> Literal["ok", "faults", "unknown"]:
        """Sums up the faults. It is `unknown` if the only fault is missing evidence."""
        codes = {fault.code for fault in self.faults}
        return "faults" if codes - {"evidence-missing"} else "unknown" if codes else "ok"

    @property
    def beyond_findings(self) -> tuple[Fault, ...]:
        """Returns the faults that `status` and the daemon do not report as findings already."""
        also_findings = ("evidence-missing", "restart-pending", "driver-mismatch")
        return tuple(fault for fault in self.faults if fault.code not in also_findings)

    @property
    def is_partial(self) -> bool:
        """Tells whether one of the faults may hide others."""
        hiding = ("evidence-missing", "driver-mismatch", "invalid-json", "invalid-toml")
        return any(fault.code in hiding for fault in self.faults)

    def steps_for(self, fault: Fault) -> dict[int, Remedy]:
        """Returns the steps that mend this fault, by their numbers, which count from 1."""
        texts = {remedy.text for remedy in fault.remedies}
        needs_dockerd = any(remedy.needs for remedy in fault.remedies)
        return {
            number: step
            for number, step in enumerate(self.steps, start=1)
            if step.text in texts or (needs_dockerd and step.kind == "apply")
        }
