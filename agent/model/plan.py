"""Describes a change to the node as a list of steps. Rules plan them; the executor runs them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agent.allocation.formats import Inventory
from agent.model.daemon_json import DaemonJson
from agent.model.setup import GateWrapper, Launch, ManagedBy
from agent.model.snapshot import Engine, Gpu, NvmlReading, Snapshot
from agent.model.stored import Written

# Where the old file goes: over the last backup, beside all earlier ones, or nowhere.
Backup = Literal["latest", "numbered", "none"]
RestartObstacleCode = Literal[
    "unknown", "paused", "gpu-work", "plain-containers", "tasks", "quorum"
]


@dataclass(frozen=True)
class Refuse:
    """Ends the plan with an error."""

    cause: str
    fix: str


@dataclass(frozen=True)
class GiveUp:
    """Ends the daemon's plan, and its writing of a file that another tool keeps reverting."""

    path: Path


@dataclass(frozen=True)
class CheckStart:
    """Ends the plan unless dockerd would start with this file. It runs in a dry run too."""

    launch: Launch
    engine: Engine | None
    file: DaemonJson
    only_warn: bool = False
    command: str = "sync"  # to run again once it would


@dataclass(frozen=True)
class WriteGateWrapper:
    """Writes the gate's wrapper script."""

    wrapper: GateWrapper
    required: bool  # a failure must not stand in the way of turning the gate off


@dataclass(frozen=True)
class RetireGateWrapper:
    """Replaces the gate's wrapper script with one that only passes calls on to `next_runtime`."""

    path: Path
    next_runtime: tuple[str, ...]
    keeps_runc: bool = False


@dataclass(frozen=True)
class WriteInventory:
    """Writes the file of GPUs from which the gate chooses."""

    inventory: Inventory


@dataclass(frozen=True)
class Remember:
    """Stores what the agent must remember about its own edits to daemon.json."""

    written: Written


@dataclass(frozen=True)
class WriteDaemonJson:
    """Replaces daemon.json, and keeps the old file as `backup` says."""

    before: DaemonJson
    after: DaemonJson
    backup: Backup
    change: str  # completes "it ..."
    diff: tuple[str, ...]  # of the keys that bear on GPUs, as others can hold a password


@dataclass(frozen=True)
class WriteToolkitConfig:
    """Replaces the NVIDIA Container Toolkit's config.toml."""

    path: Path
    before: bytes
    after: bytes
    diff: tuple[str, ...]


@dataclass(frozen=True)
class ReloadDockerd:
    """Has dockerd reload its config, which stops no container."""

    launch: Launch
    default_runtime: str  # which shows that the reload has worked


@dataclass(frozen=True)
class RestartDockerd:
    """Restarts dockerd, which stops every container.

    If dockerd does not come back, `rollback` takes the file's place.
    """

    launch: Launch
    file: DaemonJson
    rollback: DaemonJson | None
    only_if_idle: bool
    # The file on disk, if `file` has other labels. It is replaced only as the restart begins,
    # since a reload would apply them under running tasks.
    relabels: DaemonJson | None = None
    is_manager: bool = False  # a node that has become one since is not idle


@dataclass(frozen=True)
class WriteOwnFile:
    """Writes one of the agent's units or its Docker plugin, which no other program edits."""

    path: Path
    text: str
    purpose: Literal["unit", "backup", "plugin"]


@dataclass(frozen=True)
class RemoveOwnFile:
    """Removes a file that `WriteOwnFile` wrote."""

    path: Path


@dataclass(frozen=True)
class WriteConfig:
    """Writes the agent's first config, or edits it."""

    path: Path
    before: bytes | None  # None: there is no file
    after: str


@dataclass(frozen=True)
class ControlUnit:
    """Enables, starts, stops or removes a systemd unit."""

    verb: Literal["enable", "start", "stop", "remove"]
    unit: str
    folders: tuple[Path, ...] = ()  # that must exist first, or systemd keeps them read-only


@dataclass(frozen=True)
class ReloadSystemd:
    """Has systemd read its unit files again."""


Step = (
    Refuse
    | GiveUp
    | CheckStart
    | WriteGateWrapper
    | RetireGateWrapper
    | WriteInventory
    | Remember
    | WriteDaemonJson
    | WriteToolkitConfig
    | ReloadDockerd
    | RestartDockerd
    | WriteOwnFile
    | RemoveOwnFile
    | WriteConfig
    | ControlUnit
    | ReloadSystemd
)


@dataclass(frozen=True)
class RestartObstacle:
    """Describes a reason not to restart dockerd now."""

    code: RestartObstacleCode
    cost: str  # completes "A restart of dockerd ..."
    fix: str
    names: tuple[str, ...] = ()  # of the containers

    @property
    def message(self) -> str:
        """Returns the cost of a restart as a whole sentence."""
        return f"A restart of dockerd {self.cost}."


@dataclass(frozen=True)
class Managers:
    """Holds the count of the swarm's voting managers, as one of them sees it."""

    total: int
    others_reachable: int
    is_only_node: bool = False
    leads_gpu_tasks: bool = False  # it is the leader, and some task holds a generic resource
    locks_at_restart: bool = False  # autolock is on
    versions: tuple[str, ...] = ()  # of their Docker


@dataclass(frozen=True)
class SyncResult:
    """Describes the state in which a sync leaves the node."""

    resources: tuple[str, ...] = ()  # the GPU entries that Swarm is to have
    restart_pending: bool = False
    reload_pending: bool = False  # dockerd has yet to make NVIDIA's runtime its default
    left_to_owner: str = ""


@dataclass(frozen=True)
class Facts:
    """Holds all that a plan for dockerd and the gate is made from.

    Unlike a snapshot, it has secrets.
    """

    snapshot: Snapshot
    reading: NvmlReading  # NVML's own list, without the GPUs that are only remembered
    launch: Launch
    file: DaemonJson
    stopped: bool = False  # dockerd is down, as opposed to not answering
    file_is_in_force: bool = False  # it is older than the dockerd that runs
    backup: DaemonJson | None = None
    rejected: DaemonJson | None = None  # the last file with which dockerd failed to start
    written: Written = field(default_factory=Written)
    wrapper_exists: bool = False
    wrapper_is_current: bool = False
    wrapper_is_retired: bool = False
    wrapper_keeps_runc: bool | None = None  # None: there is no wrapper script
    wrapper_obstacle: Refuse | None = None  # why none can be made
    inventory: Inventory | None = None  # as the gate reads it now
    silent: tuple[Gpu, ...] = ()  # seen in this boot, and missing from an incomplete reading
    manager_versions: tuple[str, ...] | None = None  # of Docker; read only for a switch to counts
    keeps_wiped: bool = True  # MIG instances that are gone stay listed, short of --restart-docker

    @property
    def managed_by(self) -> ManagedBy | None:
        """Returns what manages daemon.json and keeps the agent from replacing it, if anything."""
        return self.snapshot.dockerd.managed_by if self.snapshot.dockerd else None
