"""Defines what `doctor --try` requests of the node, and what comes of it."""

from dataclasses import dataclass

from agent.model.health import CudaOutcome
from agent.model.snapshot import Container, SourceFailure


@dataclass(frozen=True)
class TrialRequest:
    """Holds the variable by which a container asks for one GPU: Swarm's, or a lease's."""

    variable: str
    value: str

    def __str__(self) -> str:
        """Returns the request as an environment entry, `VARIABLE=value`."""
        return f"{self.variable}={self.value}"


@dataclass(frozen=True)
class NotStarted:
    """Holds the error with which a trial container failed to start."""

    error: str  # as Docker gave it


@dataclass(frozen=True)
class UvmMajors:
    """Holds the major number of /dev/nvidia-uvm in each place, or None where there is none."""

    inside: int | None
    on_host: int | None
    in_kernel: int | None  # it picks one whenever the module is loaded


@dataclass(frozen=True)
class CudaTrial:
    """Describes how CUDA started in a trial container, and what may explain a failure."""

    inside: CudaOutcome
    uvm: UvmMajors
    has_libcuda: bool  # anywhere in the container
    on_host: CudaOutcome | None = None  # tried only after a failure inside
    stuck_pid: int | None = None  # of the host's test, if SIGKILL did not end it

    @property
    def hung(self) -> bool:
        """Tells whether either test ran out of time."""
        return CudaOutcome("timeout") in (self.inside, self.on_host)


@dataclass(frozen=True)
class NotTried:
    """Holds the reason why CUDA could not be tried in a trial container."""

    why: str


@dataclass(frozen=True)
class Started:
    """Holds a trial container as it ran, and how CUDA started in it."""

    container: Container
    cuda: CudaTrial | NotTried


# What ran, or why it did not, or why nothing was learned.
TrialOutcome = Started | NotStarted | SourceFailure
