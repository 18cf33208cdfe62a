"""Defines what `doctor --try` requests of the node, and what comes of it."""

from dataclasses import dataclass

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


# The container as it ran, or why it did not, or why nothing was learned.
TrialOutcome = Container | NotStarted | SourceFailure
