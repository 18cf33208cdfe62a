"""Defines how a feature runs in the daemon: as a part, which is told when the node changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent.config.schema import Config
from agent.model.activity import Activity
from agent.model.assessment import Assessment, Finding
from agent.model.events import Event
from agent.observe.scan import Scan
from agent.verify.open_findings import OpenFinding


@dataclass(frozen=True)
class NodeState:
    """Holds the latest scan, and what the rules have made of it."""

    scan: Scan
    assessment: Assessment  # the same object for as long as nothing changes
    open_findings: Mapping[str, OpenFinding] = field(default_factory=dict)  # by key
    activity: Activity = field(default_factory=Activity)
    is_stale: bool = False  # there is no scan yet, or the one after this has failed or hangs

    def may_differ_from(self, earlier: "NodeState | None") -> bool:
        """Tells whether the node or config has changed since `earlier`, or was read in full."""
        return (
            earlier is None
            or earlier.assessment is not self.assessment
            or earlier.is_stale != self.is_stale
            or earlier.scan.config is not self.scan.config
            or earlier.scan.awaits_reload != self.scan.awaits_reload
            or earlier.scan.listed_at != self.scan.listed_at
        )


class Part:
    """Does one of the daemon's jobs.

    Each part has a thread of its own, so it may wait for a disk or a socket. If it raises or hangs,
    that becomes the finding `part-failing`, the others go on, and it is called again.
    """

    name = ""  # as `part-failing` gives it
    patience = 120.0  # seconds after which a call counts as hung
    stop_timeout: float | None = 1.0  # how long the daemon's exit waits for it; None is no limit
    states_kept = 1  # of those that come while it is busy; the oldest are dropped
    takes_stale_states = False  # only a part that changes nothing on the node or the swarm may
    findings: tuple[Finding, ...] = ()  # its own, which join the node's

    def configure(self, config: Config) -> None:
        """Takes up a config, before the first `update` and after each reload."""

    def update(self, state: NodeState, events: Sequence[Event]) -> float | None:
        """Acts on the node's state, and on the events since the last call.

        It is called for each event and change, and at least every `verify.resync`. It returns the
        seconds after which to call it even without news, or None. If it raises, it does not get
        those events again, as one of them may be the cause.
        """
        raise NotImplementedError

    def close(self, events: Sequence[Event]) -> None:
        """Finishes its work as the daemon stops. `events` are those that no `update` has had."""
