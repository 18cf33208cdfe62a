"""How the node is set up: dockerd, the toolkit, and what is wrong with them. No secrets here."""

from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Any, Literal

NVIDIA_RUNTIME = "nvidia-container-runtime"
# Keys of the toolkit's config.toml.
SWARM_RESOURCE = "swarm-resource"
ACCEPT_VARIABLES = "accept-nvidia-visible-devices-envvar-when-unprivileged"
ACCEPT_MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
MODE = (NVIDIA_RUNTIME, "mode")
NO_CGROUPS = ("nvidia-container-cli", "no-cgroups")

# In the order in which they are safe: Swarm's values must be right before the toolkit reads them,
# and it must read them before it opens any GPU to a task.
Action = Literal[
    "check-evidence",
    "repair-file",
    "install-toolkit",
    "edit-flags",
    "edit-daemon-json",
    "sync",
    "apply",
    "edit-toolkit",
    "upgrade-toolkit",
    "grant-access",
    "replace-tasks",
]


@dataclass(frozen=True)
class Place:
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Unparsable:
    """A file that its program cannot read."""

    place: Place
    problem: str


@dataclass(frozen=True)
class UnitState:
    """What systemd makes of dockerd's unit."""

    name: str = "docker.service"
    is_edited: bool = False  # its flags on disk are not those that systemd has loaded
    has_failed: bool = False
    unparsable: Unparsable | None = None


@dataclass(frozen=True)
class DockerdSetup:
    """What dockerd will start with next. Values that do not bear on GPUs are None, or empty."""

    file: str = "/etc/docker/daemon.json"
    settings: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, tuple[int, ...]] = field(default_factory=dict)  # a key's, then its items'
    unparsable: Unparsable | None = None
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)
    flag_places: dict[str, tuple[Place, ...]] = field(default_factory=dict)  # one for each value
    stopped: bool = False  # as opposed to running, or not answering
    default_cgroup_driver: str | None = None
    gate_is_gone: bool = False  # its stub
    missing_programs: tuple[str, ...] = ()  # of its runtimes
    # These are slow to find out, so only `doctor` and `snapshot` have them.
    unit: UnitState = field(default_factory=UnitState)
    unknown_keys: tuple[str, ...] = ()
    objection: str = ""


@dataclass(frozen=True)
class Toolkit:
    """The NVIDIA Container Toolkit's version and settings."""

    version: str | None
    config_file: str = "/etc/nvidia-container-runtime/config.toml"
    mode: str = "auto"
    swarm_resource: tuple[str, ...] = ()
    accepts_variables: bool = True
    no_cgroups: bool = False
    accepts_mounts: bool = False
    installed: bool = True
    misplaced: dict[str, tuple[str, ...]] = field(default_factory=dict)  # swarm-resource, by table
    lines: dict[str, int] = field(default_factory=dict)  # by dotted key
    unparsable: Unparsable | None = None


@dataclass(frozen=True)
class Edit:
    path: tuple[str, ...]
    value: Any = None  # None removes the key

    def apply(self, settings: MutableMapping[str, Any]) -> None:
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
    action: Action
    text: str
    edits: tuple[Edit, ...] = ()  # to daemon.json under `edit-daemon-json`, else to config.toml
    needs: Literal["restart", "reload", ""] = ""  # of dockerd
    wait: str = ""  # why it is unsafe before the steps above it are done
    otherwise: str = ""  # another way, and its price
    by_hand: bool = False  # it gives something up, which is for a person to weigh

    @property
    def is_automatic(self) -> bool:
        return bool(self.edits) and not (self.wait or self.by_hand)


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    effect: str  # on tasks
    places: tuple[Place, ...]
    remedies: tuple[Remedy, ...]
    severity: Literal["warning", "critical"] = "critical"
    stops_dockerd: bool = False


@dataclass(frozen=True)
class Diagnosis:
    node: str
    faults: tuple[Fault, ...]  # in the order to fix them
    steps: tuple[Remedy, ...]
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Literal["ok", "faults", "unknown"]:
        codes = {fault.code for fault in self.faults}
        return "faults" if codes - {"evidence-missing"} else "unknown" if codes else "ok"

    @property
    def beyond_findings(self) -> tuple[Fault, ...]:
        """Those that `status` and the daemon do not report as findings already."""
        also_findings = ("evidence-missing", "restart-pending", "driver-mismatch")
        return tuple(fault for fault in self.faults if fault.code not in also_findings)

    @property
    def is_partial(self) -> bool:
        """Whether something hides other faults."""
        hiding = ("evidence-missing", "driver-mismatch", "invalid-json", "invalid-toml")
        return any(fault.code in hiding for fault in self.faults)

    def steps_for(self, fault: Fault) -> dict[int, Remedy]:
        """By their numbers, from 1."""
        texts = {remedy.text for remedy in fault.remedies}
        needs_dockerd = any(remedy.needs for remedy in fault.remedies)
        return {
            number: step
            for number, step in enumerate(self.steps, start=1)
            if step.text in texts or (needs_dockerd and step.action == "apply")
        }
