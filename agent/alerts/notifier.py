"""Feeds the alert stream, and keeps its state over restarts so that nothing is said twice."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from agent.alerts import alertmanager, webhook
from agent.alerts.delivery import DeliveryCounts, Sender
from agent.alerts.outbox import Outbox
from agent.alerts.records import AlertState, Notice, Unsent, from_stored, to_stored
from agent.alerts.rules import alerting
from agent.config.schema import Alerts, Config, Paths
from agent.host.store import Store
from agent.model.assessment import Assessment, Decision
from agent.model.events import Event, RestartDecided
from agent.part import NodeState, Part
from agent.util.log import LogOnce, log
from agent.verify.assess import with_findings

_FLUSH_TIMEOUT = 1.0
# Between posts to Alertmanager, however fast alerts open and end.
_MIN_GAP = 2.0


def open_stores(paths: Paths) -> tuple[Store[AlertState], Store[Unsent]]:
    """Opens the files of the alerts and of the unsent messages."""
    return (
        Store(paths.state / "alerts.json", AlertState(), private=True),
        Store(paths.state / "outbox.json", Unsent(), private=True),
    )


class Notifier(Part):
    """Announces findings and replacements to the receivers in the config."""

    name = "notifier"
    takes_stale_states = True
    stop_timeout = _FLUSH_TIMEOUT + 4
    states_kept = 64  # drift is announced however briefly it lasted

    def __init__(self, paths: Paths, counts: DeliveryCounts) -> None:
        self._store, unsent = open_stores(paths)
        self._counts = counts
        self._settings = Alerts()
        self._state: AlertState | None = None
        self._node = ""
        self._outbox = Outbox(unsent, counts)
        self._alertmanagers: list[Sender] = []
        self._refreshed = AlertState()
        self._refreshed_at = -math.inf
        self._posted_at = -math.inf
        self._saved = AlertState()
        self._state_trouble = LogOnce("alert_state_failed")
        with self._state_trouble:  # they name other people's jobs
            self._store.correct_mode()
            unsent.correct_mode()

    def configure(self, config: Config) -> None:
        """Gives each receiver a sender. A changed list of Alertmanagers gets new ones."""
        settings = config.alerts
        self._outbox.configure(settings.webhooks)
        if settings.alertmanagers != self._settings.alertmanagers:
            for sender in self._alertmanagers:
                sender.halt()
            self._alertmanagers = [
                Sender(r.name or f"alertmanager-{number}", r, self._counts, alertmanager.PATH, True)
                for number, r in enumerate(settings.alertmanagers)
            ]
            self._refreshed_at = -math.inf
        self._settings = settings

    def update(self, state: NodeState, events: Sequence[Event]) -> float | None:
        """Sends what is due for the node's findings, and for the replacements in `events`."""
        assessment = state.assessment
        if not state.scan.at:  # nothing has been read yet, so no stored alert is known to be over
            stored = (self._state or self._load()).open
            assessment = with_findings(assessment, (a.latest for a in stored if not a.cleared_at))
        self.follow(assessment, _replacements(events))
        # Alerts wait to be grouped and must be repeated, also while no scan comes.
        has_alerts = self._state and (self._state.open or self._state.ended)
        return min(state.scan.config.verify.interval, _MIN_GAP) if has_alerts else None

    def follow(self, assessment: Assessment, replaced: tuple[Decision, ...]) -> None:
        """Sends whatever is due. Of findings it keeps its own account, which outlasts a restart.

        Posts to one Alertmanager are at least 2 s apart, and are repeated every 30 s.
        """
        if not self._senders:
            return
        now, self._node = time.time(), assessment.snapshot.node
        state, notice = alerting.advance(
            self._state or self._load(), assessment, self._settings, now
        )
        self._state = state
        if notice.opened or notice.resolved or notice.all_clear or replaced:
            self._announce(replace(notice, replaced=replaced), now)
        # Other changes, such as a crash loop's next container, wait for the next re-send.
        is_news = _identities(state) != _identities(self._refreshed)
        is_due = time.monotonic() - self._refreshed_at >= alertmanager.RESEND_EVERY
        if is_due or (is_news and time.monotonic() - self._posted_at >= _MIN_GAP):
            self._refresh(state)

    def close(self, events: Sequence[Event] = ()) -> None:
        """Gives the queues 1 s in all to empty, and saves the webhooks' unsent messages."""
        if self._senders and (replaced := _replacements(events)):
            self._announce(Notice(replaced=replaced), time.time())
        if self._state is not None and self._state != self._refreshed:
            self._refresh(self._state)
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        for sender in self._senders:
            sender.close()
            sender.join(max(0.0, deadline - time.monotonic()))
            sender.halt()
        self._outbox.save()
        for sender in self._senders:
            if unsent := len(sender.unsent()):
                kept = self._outbox.kept(sender.name)
                log.warning("delivery_abandoned", receiver=sender.name, messages=unsent, kept=kept)

    @property
    def _senders(self) -> list[Sender]:
        return self._outbox.senders + self._alertmanagers

    def _announce(self, notice: Notice, now: float) -> None:
        formats = (webhook.FORMATS[receiver.format] for receiver in self._settings.webhooks)
        bodies = [build(notice, self._node, now) for build in formats]
        # In this order, a kill between the two writes repeats a message, and never loses one.
        self._outbox.post(bodies, once_kept=self._save)

    def _refresh(self, state: AlertState) -> None:
        """Brings the disk and the Alertmanagers up to date. It also retries a failed write."""
        self._refreshed, self._refreshed_at = state, time.monotonic()
        self._outbox.save()
        self._save()
        if alerts := alertmanager.message(state, self._node, time.time()):
            self._posted_at = time.monotonic()
            for sender in self._alertmanagers:
                sender.send(alerts)

    def _save(self) -> None:
        if (state := self._state) is not None and state != self._saved:
            with self._state_trouble:
                self._store.update(lambda _: to_stored(state))
                self._saved = state

    def _load(self) -> AlertState:
        with self._state_trouble:
            self._saved = from_stored(self._store.read())
        return self._saved


def _replacements(events: Sequence[Event]) -> tuple[Decision, ...]:
    decided = (event for event in events if isinstance(event, RestartDecided))
    return tuple(event.decision for event in decided if event.name == "task_replaced")


def _identities(state: AlertState) -> set[tuple[str, str]]:
    return {(alert.finding.key, alert.finding.severity) for alert in state.open}
