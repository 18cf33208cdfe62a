"""How the node is set up: dockerd's file and flags, and the toolkit. These hold no secrets."""

from dataclasses import dataclass, field
from typing import Any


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
    # These two take a run of dockerd to find out, so only `doctor` and `snapshot` have them.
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
    installed: bool = True
    misplaced: dict[str, tuple[str, ...]] = field(default_factory=dict)  # swarm-resource, by table
    lines: dict[str, int] = field(default_factory=dict)  # by dotted key
    unparsable: Unparsable | None = None
