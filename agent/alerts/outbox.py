"""Keeps the webhooks' senders, and a copy on disk of what they have yet to deliver.

The copy is only for the next start. Delivery goes on from memory, whatever becomes of the disk.
"""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from agent.alerts.delivery import DeliveryCounts, Sender
from agent.alerts.records import Backlog, Unsent
from agent.alerts.rules import backlogs
from agent.config.schema import Webhook
from agent.host.store import Store
from agent.util.log import LogOnce, log

# Of bodies, shared evenly among the webhooks.
_MAX_BYTES = 2 * 2**20


class Outbox:
    """Runs a sender for each webhook, and writes each message to disk before it is sent."""

    def __init__(self, store: Store[Unsent], counts: DeliveryCounts) -> None:
        self.senders: list[Sender] = []
        self._store = store
        self._counts = counts
        self._webhooks: Sequence[Webhook] = ()
        self._on_disk = Unsent()
        self._lock = threading.RLock()  # the senders save too
        self._trouble = LogOnce("alert_state_failed")

    def configure(self, webhooks: Sequence[Webhook]) -> None:
        """Matches the senders to the webhooks.

        A webhook that stays keeps its messages, from before a reload or a restart.
        """
        with self._lock:
            running = self.senders
            old = self._backlogs() if running else self._load()
            new = [_empty_backlog(number, webhook) for number, webhook in enumerate(webhooks)]
            origins = backlogs.match(old, new)
            self._webhooks, self.senders = webhooks, []
            for place, webhook in enumerate(webhooks):
                name, origin = new[place].name, origins.get(place)
                if running and origin is not None:
                    sender = running[origin]
                    sender.reconfigure(name, webhook)
                else:
                    sender = Sender(name, webhook, self._counts, on_done=self.save)
                    for body in () if origin is None else old[origin].bodies:
                        sender.send(body)
                self.senders.append(sender)
            for sender in set(running).difference(self.senders):
                sender.halt()
            for place, backlog in enumerate(old):
                if backlog.bodies and place not in origins.values():
                    self._drop(backlog)
            self.save()

    def post(self, bodies: Sequence[object | None], once_kept: Callable[[], None]) -> None:
        """Takes a message, or None, for each webhook. They leave only after `once_kept`."""
        with self._lock:
            self._write(
                [
                    backlog if body is None else replace(backlog, bodies=(*backlog.bodies, body))
                    for backlog, body in zip(self._backlogs(), bodies, strict=True)
                ]
            )
            once_kept()
            for sender, body in zip(self.senders, bodies, strict=True):
                if body is not None:
                    sender.send(body)

    def save(self) -> None:
        """Writes the unsent messages to disk, if they have changed."""
        with self._lock:
            self._write(self._backlogs())

    def kept(self, name: str) -> int:
        """Counts those of a webhook's messages that the next start will find."""
        return sum(len(each.bodies) for each in self._on_disk.webhooks if each.name == name)

    def _backlogs(self) -> list[Backlog]:
        return [
            replace(_empty_backlog(number, webhook), bodies=tuple(self.senders[number].unsent()))
            for number, webhook in enumerate(self._webhooks)
        ]

    def _load(self) -> list[Backlog]:
        with self._trouble:
            self._on_disk = self._store.read()
        return list(self._on_disk.webhooks)

    def _write(self, waiting: list[Backlog]) -> None:
        unsent = Unsent()
        # Webhooks with nothing waiting are listed too, so that none is later taken for another.
        if any(backlog.bodies for backlog in waiting):
            unsent = Unsent(tuple(_newest(each, _MAX_BYTES // len(waiting)) for each in waiting))
        if unsent != self._on_disk:
            with self._trouble:
                self._on_disk = self._store.update(lambda _: unsent)

    def _drop(self, backlog: Backlog) -> None:
        count = len(backlog.bodies)
        self._counts[backlog.name, "dropped"] += count
        log.warning(
            "delivery_abandoned",
            receiver=backlog.name,
            messages=count,
            kept=0,
            message="The config no longer has this webhook, or gives it another format.",
        )


def _empty_backlog(number: int, webhook: Webhook) -> Backlog:
    # Without a password, which could be guessed from a digest.
    where = str(webhook.url_file or re.sub(r"//[^/]*@", "//", webhook.url or "", count=1))
    digest = hashlib.sha256(ascii(where).encode()).hexdigest()[:8]
    return Backlog(webhook.name or f"webhook-{number}", webhook.format, digest)


def _newest(backlog: Backlog, room: int) -> Backlog:
    """Returns the backlog with as many of its latest messages as fit in `room` bytes."""
    bodies = []
    for body in reversed(backlog.bodies):
        room -= len(json.dumps(body))
        if room < 0:
            break
        bodies.append(body)
    return replace(backlog, bodies=tuple(reversed(bodies)))
