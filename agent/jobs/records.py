"""Defines a job. `Record` and its parts are stored in the job's label, so they may only grow."""

from dataclasses import dataclass, field
from typing import Literal

from agent.cluster.records import Service, Task
from agent.cluster.scheduling_records import GpuQuery

State = Literal["queued", "starting", "running", "done", "failed", "cancelled", "timed-out"]
Phase = Literal[
    "queued",  # it has no replicas
    "placed",  # it is pinned to its nodes
    "withdrawing",  # its start went wrong, and it goes back in line if none of it has begun
    "stopping",
    "ended",
]

MAX_QUEUED = 2000
MAX_SETBACKS = 5
STOP_GRACE = 10  # seconds, as for `docker stop`


@dataclass(frozen=True)
class Request:
    """Holds what the scheduling of a job goes by."""

    owner: str
    gpus: int = 1  # on each node
    nodes: int = 1
    time: float | None = None
    model: str = ""
    min_memory: int = 0

    @property
    def total(self) -> int:
        """Counts its GPUs on all nodes."""
        return self.gpus * self.nodes

    @property
    def query(self) -> GpuQuery:
        """Describes one node's GPUs. They are whole, unless it says how much of one will do."""
        whole = not (self.gpus == 1 and self.min_memory)
        return GpuQuery(self.gpus, self.min_memory, self.model, whole)


@dataclass(frozen=True)
class Seat:
    """Names one of a job's nodes, and the GPUs that were chosen there."""

    node_id: str
    hostname: str
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class Attempt:
    """Describes one time that a job was let go."""

    number: int  # from 1; its tasks have it as their `ForceUpdate`
    at: float
    seats: tuple[Seat, ...]  # in the order of their ranks
    is_gated: bool  # every node has the gate, which starts a part only when a manager says so
    port: int = 0  # at which its parts meet


@dataclass(frozen=True)
class Ending:
    """Describes how a job has ended, or is about to."""

    state: Literal["done", "failed", "cancelled", "timed-out"]
    reason: str = ""
    exit_code: int | None = None
    started: float | None = None
    ended: float | None = None


@dataclass(frozen=True)
class Record:
    """Holds all that is stored of a job."""

    request: Request
    phase: Phase = "queued"
    attempt: Attempt | None = None  # the latest
    setbacks: int = 0  # attempts that failed before they began, and count against it
    setback: str = ""  # why the last attempt was given up
    avoid: tuple[str, ...] = ()  # the ids of the nodes on which that happened
    ending: Ending | None = None


@dataclass(frozen=True)
class Job:
    """Joins a job's service with its record, and with the tasks of its latest attempt."""

    service: Service
    record: Record
    parts: tuple[Task, ...] = ()  # by slot
    is_ours: bool = True  # if not, its label is damaged, and its service is left alone

    @property
    def name(self) -> str:
        """Returns its name, which is its service's."""
        return self.service.name

    @property
    def request(self) -> Request:
        """Returns what it asks for."""
        return self.record.request


@dataclass(frozen=True)
class Launch:
    """Holds the decision to let a job go, with what its service needs beyond the attempt."""

    job: Job
    attempt: Attempt
    kind: str
    constraints: tuple[str, ...]
    addresses: tuple[str, ...]  # of the seats
    allowed: tuple[str, ...]  # the GPUs that will do, if another task takes a chosen one


@dataclass(frozen=True)
class Line:
    """Holds the waiting jobs in their order, why each waits, and those that can start now."""

    order: tuple[Job, ...] = ()
    reasons: dict[str, str] = field(default_factory=dict)  # by service id
    launches: tuple[Launch, ...] = ()


@dataclass(frozen=True)
class Mount:
    """Describes a `--volume`."""

    source: str  # a path, a volume's name, or empty for a new volume
    target: str
    is_read_only: bool = False


@dataclass(frozen=True)
class Program:
    """Holds what a job runs. It can have secrets, so it goes to Docker and nowhere else."""

    image: str
    command: tuple[str, ...] = field(default=(), repr=False)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    mounts: tuple[Mount, ...] = ()
    workdir: str = ""
    user: str = ""
    network: str = ""
    shm_size: int = 0  # 0: the kernel's default, which is half of the node's memory
