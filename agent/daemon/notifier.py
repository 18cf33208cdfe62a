"""Feeds the alert stream, and keeps its state over restarts so that nothing is said twice."""

import time
from dataclasses import replace

from agent.config import Alerts
from agent.host.store import Store
from agent.model.alerts import AlertState, Notice
from agent.model.judged import Assessment, Decision
from agent.report import alertmanager, webhook
from agent.report.delivery import Courier, Tally
from agent.report.log import Once
from agent.rules.respond import alerting

_FORMATS = {"json": webhook.json_message, "slack": webhook.chat_message}
_FLUSH_TIMEOUT = 1.0


class Notifier:
    def __init__(self, store: Store[AlertState], tally: Tally) -> None:
        self._store = store
        self._tally = tally
        self._settings = Alerts()
        self._state: AlertState | None = None
        self._webhooks: list[Courier] = []
        self._alertmanagers: list[Courier] = []
        self._resend_at = 0.0
        self._state_trouble = Once("alert_state_failed")

    def configure(self, settings: Alerts) -> None:
        if settings == self._settings:
            return
        for courier in self._couriers:
            courier.close()
        self._settings, self._resend_at = settings, 0.0
        self._webhooks = [
            Courier(receiver.name or f"webhook-{number}", receiver, self._tally)
            for number, receiver in enumerate(settings.webhooks)
        ]
        self._alertmanagers = [
            Courier(r.name or f"alertmanager-{number}", r, self._tally, alertmanager.PATH, True)
            for number, r in enumerate(settings.alertmanagers)
        ]

    def update(self, assessment: Assessment, replaced: tuple[Decision, ...]) -> None:
        if not self._couriers:
            return
        now, node = time.time(), assessment.snapshot.node
        before = self._state or self._load()
        state, notice = alerting.advance(before, assessment, self._settings, now)
        self._state = state
        self._announce(replace(notice, replaced=replaced), node, now)
        if state != before or time.monotonic() >= self._resend_at:
            self._resend_at = time.monotonic() + alertmanager.RESEND_EVERY
            if alerts := alertmanager.message(state, node, now):
                for courier in self._alertmanagers:
                    courier.send(alerts)
        if state != before:
            with self._state_trouble:
                self._store.update(lambda _: state)

    def close(self) -> None:
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        for courier in self._couriers:
            courier.close()
            courier.join(max(0.0, deadline - time.monotonic()))

    @property
    def _couriers(self) -> list[Courier]:
        return self._webhooks + self._alertmanagers

    def _announce(self, notice: Notice, node: str, now: float) -> None:
        for receiver, courier in zip(self._settings.webhooks, self._webhooks, strict=True):
            if message := _FORMATS[receiver.format](notice, node, now):
                courier.send(message)

    def _load(self) -> AlertState:
        with self._state_trouble:
            return self._store.read()
        return AlertState()
