"""Describes how the node is set up: dockerd, the toolkit and the gate."""

from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Literal

from agent.allocation.formats import DEFAULT_STATE_FOLDER
from agent.model.places import FileLocation

ManagedBy = Literal["snap", "nixos", "immutable", "immutable-folder", "bind-mount"]

WHAT_IT_IS: dict[ManagedBy, str] = {
    "snap": "a file of the snap",
    "nixos": "a file that NixOS builds",
    "immutable": "an immutable file",
    "immutable-folder": "a file in an immutable folder",
    "bind-mount": "a bind-mounted file",
}
_SNAP_OVERRIDE = 'snap set docker nvidia-support.runtime.config-override="$(cat COPY)"'
_NIXOS_CONFIG = 'environment.etc."nvidia-container-runtime/config.toml".text'
NVIDIA_RUNTIME = "nvidia-container-runtime"
DOCKER_PLUGIN = Path("/usr/local/lib/docker/cli-plugins/docker-gpu")
# Keys of the toolkit's config.toml.
SWARM_RESOURCE = "swarm-resource"
ACCEPT_VARIABLES = "accept-nvidia-visible-devices-envvar-when-unprivileged"
ACCEPT_MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
MODE = (NVIDIA_RUNTIME, "mode")
NO_CGROUPS = ("nvidia-container-cli", "no-cgroups")

Flags = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Unparsable:
    """Describes a file that its program cannot read."""

    place: FileLocation
    problem: str


@dataclass(frozen=True)
class Launch:
    """Describes how dockerd gets started."""

    program: str
    config_file: str
    # By long name. After an edit to its unit, both those that systemd has loaded and the new ones.
    flags: Flags = field(default_factory=dict)
    under_systemd: bool = False
    started_at: float | None = None  # of the dockerd that runs now
    # Where each flag is set, with one place for each of its values.
    flag_places: dict[str, tuple[FileLocation, ...]] = field(default_factory=dict)
    edited_flags: Flags | None = None  # its unit's on disk, while systemd has loaded others
    sources: tuple[str, ...] = ()  # paths, one of which changes whenever any of this does
    unit: str | None = None  # the one that was found, under systemd
    # What its runtimes are started with. It can hold secrets.
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    in_user_namespace: bool = False

    @property
    def next_flags(self) -> Flags:
        """Returns dockerd's flags as they are on disk, as the next boot will find them."""
        return self.flags if self.edited_flags is None else self.edited_flags


@dataclass(frozen=True)
class UnitState:
    """Describes what systemd makes of dockerd's unit."""

    name: str = "docker.service"
    is_edited: bool = False  # its flags on disk are not those that systemd has loaded
    # Only `doctor` and `snapshot` ask for these.
    has_failed: bool = False
    unparsable: Unparsable | None = None


@dataclass(frozen=True)
class DockerdSetup:
    """Describes what dockerd will start with next.

    Values that do not bear on GPUs are None, or empty.
    """

    file: str = "/etc/docker/daemon.json"
    settings: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, tuple[int, ...]] = field(default_factory=dict)  # a key's, then its items'
    unparsable: Unparsable | None = None
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Where each flag is set, with one place for each of its values.
    flag_places: dict[str, tuple[FileLocation, ...]] = field(default_factory=dict)
    stopped: bool = False  # as opposed to running, or not answering
    default_cgroup_driver: str | None = None
    gate_is_gone: bool = False  # the gate's wrapper script is missing
    gate_folder_is_closed: bool = False  # it is mounted read-only or noexec
    missing_programs: tuple[str, ...] = ()  # of its runtimes
    unit: UnitState = field(default_factory=UnitState)
    managed_by: ManagedBy | None = None  # its file
    release: int | None = None  # Docker's major version; any from 24 on may be given as 24
    late_objections: tuple[str, ...] = ()  # that dockerd raises only in the course of its start
    wants_labels: bool | None = None  # advertise.labels; None if they are not the agent's to write
    # These are slow to find out, so only `doctor` and `snapshot` have them.
    unknown_keys: tuple[str, ...] = ()
    objection: str = ""


@dataclass(frozen=True)
class CdiSpecs:
    """Lists the GPUs that the node's CDI specs name."""

    file: str  # the spec that counts most, or where one belongs
    names: tuple[str, ...] | None  # None: that file cannot be read


@dataclass(frozen=True)
class Toolkit:
    """Holds the version and settings of the NVIDIA Container Toolkit behind dockerd's runtime."""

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
    program: str = NVIDIA_RUNTIME  # as it is registered with dockerd
    lost_at: str = ""  # a program that cannot be followed; version and settings are then unknown
    hides_toolkit: bool = False  # that program does answer as NVIDIA's runtime
    mode_fixed_by: str = ""  # a program that ignores the config's mode
    cdi: CdiSpecs | None = None  # in cdi mode
    managed_by: ManagedBy | None = None  # its config
    on_tegra: bool = False
    in_user_namespace: bool = False

    @property
    def answers(self) -> bool:
        """Tells whether `program` is known to lead to NVIDIA's runtime."""
        return self.version is not None or self.hides_toolkit


@dataclass(frozen=True)
class GateWrapper:
    """Holds the settings from which the gate's wrapper script is made."""

    path: str
    next_runtime: tuple[str, ...]  # its command line
    inventory: str
    deny: bool
    counted: tuple[str, ...] = ()  # Swarm's variables that hold a number of GPUs
    keeps_runc: bool = False  # for containers that it gives no GPU, as runc was the default before
    state_folder: str = DEFAULT_STATE_FOLDER


def how_to_edit(file: str, managed_by: ManagedBy) -> str:
    """Says why the agent leaves a managed file alone, and how a person can change it."""
    return f"{PurePath(file).name} is {WHAT_IT_IS[managed_by]}: {_way(PurePath(file), managed_by)}."


def _way(file: PurePath, managed_by: ManagedBy) -> str:
    is_toolkits = file.suffix == ".toml"
    match managed_by:
        case "snap" if is_toolkits:
            return f"edit a copy, then run `{_SNAP_OVERRIDE}`"
        case "snap":
            return "edit it by hand"
        case "nixos" if is_toolkits:
            return (
                f"set `{_NIXOS_CONFIG}` to the edited text with `lib.mkForce`, "
                "then run `nixos-rebuild switch`"
            )
        case "nixos":
            return "make the change in `virtualisation.docker.daemon.settings`"
        case "bind-mount":
            return f"it cannot be replaced, so edit it in place, or its source (`findmnt {file}`)"
        case "immutable-folder":
            return f"first run `chattr -ia {file.parent}`"
        case "immutable":
            return f"first run `chattr -ia {file}`"
