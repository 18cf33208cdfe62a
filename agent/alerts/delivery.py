"""Posts JSON to one receiver, on its own thread, so that no receiver can delay detection.

A URL or header can be a secret, and the HTTP library quotes them in its errors, so those
errors are never passed on.
"""

import calendar
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from pathlib import Path

import requests

from agent.config.schema import Receiver
from agent.util.encoding import decode_text
from agent.util.errors import AgentError
from agent.util.log import log

_ATTEMPTS = 5
_QUEUE_LENGTH = 100
# With its jitter, still short of the time for which Alertmanager keeps an alert.
_MAX_RETRY_AFTER = 180.0
# So that nodes that were turned away together do not come back together.
_JITTER = 0.25
_CHECK = "Check the receiver, and its entry under alerts in the config."

# Counts by (receiver, "sent" | "failed" | "dropped"). It outlives the senders, over reloads.
DeliveryCounts = Counter[tuple[str, str]]


class _PassingError(AgentError):
    """Marks a failure that is worth another try."""

    def __init__(self, cause: str, fix: str, asked_wait: float = 0.0) -> None:
        super().__init__(cause, fix)
        self.asked_wait = asked_wait


class Sender:
    """Queues one receiver's messages and posts them in order, retrying with backoff."""

    def __init__(
        self,
        name: str,
        receiver: Receiver,
        counts: DeliveryCounts,
        path: str = "",
        latest_only: bool = False,
        on_done: Callable[[], None] = lambda: None,
    ) -> None:
        """Starts the sender's thread.

        With `latest_only`, each message holds the whole state and outdates those before it.
        `on_done` is called on that thread, after a message was accepted or given up on.
        """
        self.name = name
        self._receiver = receiver
        self._counts = counts
        self._path = path
        self._latest_only = latest_only
        self._on_done = on_done
        self._changed = threading.Condition()
        self._queue: deque[object] = deque(maxlen=1 if latest_only else _QUEUE_LENGTH)
        self._in_hand: object | None = None
        self._failed_attempts = 0  # with the message in hand
        self._not_before = 0.0
        self._closing = False
        self._halted = False
        self._failing = False
        self.reconfigure(name, receiver)
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def reconfigure(self, name: str, receiver: Receiver) -> None:
        """Takes up new settings, and keeps the messages.

        The new settings may be the cure, so the retries start afresh.
        """
        with self._changed:
            if receiver != self._receiver:
                self._failed_attempts, self._not_before = 0, 0.0
            self.name, self._receiver = name, receiver
            self._counts.update({(name, outcome): 0 for outcome in ("sent", "failed", "dropped")})
            self._changed.notify()

    def send(self, message: object) -> None:
        """Queues a message without waiting. A full queue drops its oldest."""
        with self._changed:
            if len(self._queue) == _QUEUE_LENGTH:  # the oldest gives way
                self._counts[self.name, "dropped"] += 1
            self._queue.append(message)
            self._changed.notify()

    def unsent(self) -> list[object]:
        """Returns the messages still to deliver, oldest first, with the one that is being tried."""
        with self._changed:
            return [m for m in (self._in_hand, *self._queue) if m is not None]

    def close(self) -> None:
        """Has the thread end once the queue is empty. What is queued goes out until `halt`."""
        with self._changed:
            self._closing = True
            self._changed.notify()

    def join(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for the thread to end."""
        self._thread.join(timeout)

    def halt(self) -> None:
        """Lets no further attempt begin. One that is under way is not interrupted."""
        with self._changed:
            self._halted = True
            self._changed.notify()

    def _work(self) -> None:
        while (message := self._next_due()) is not None:
            if self._attempt(message):
                with self._changed:
                    self._in_hand, self._failed_attempts = None, 0
                self._on_done()

    def _next_due(self) -> object | None:
        """Waits for a message, and for its time. Returns None once there will be no more."""
        with self._changed:
            while not self._halted:
                if self._queue and (self._in_hand is None or self._latest_only):
                    self._in_hand, self._failed_attempts = self._queue.popleft(), 0
                if self._in_hand is None:
                    if self._closing:
                        break
                    self._changed.wait()
                elif (wait := self._not_before - time.monotonic()) > 0:
                    self._changed.wait(wait)
                else:
                    return self._in_hand
            return None

    def _attempt(self, message: object) -> bool:
        """Posts the message once, and tells whether it was accepted or given up on."""
        try:
            _post(message, self._receiver, self._path)
        except AgentError as error:
            if not self._failing:
                log.error("delivery_failed", receiver=self.name, message=error.cause, fix=error.fix)
            self._failing = True
            return self._give_up_or_wait(error)
        self._counts[self.name, "sent"] += 1
        if self._failing:
            log.info("delivery_recovered", receiver=self.name)
        self._failing = False
        return True

    def _give_up_or_wait(self, error: AgentError) -> bool:
        """Counts a failure, sets the next attempt's time, and tells whether it gave up.

        A wait that the receiver asked for holds back the next message too.
        """
        with self._changed:
            self._counts[self.name, "failed"] += 1
            self._failed_attempts += 1
            wait = error.asked_wait if isinstance(error, _PassingError) else 0.0
            gives_up = not isinstance(error, _PassingError) or self._failed_attempts >= _ATTEMPTS
            if gives_up:
                self._counts[self.name, "dropped"] += 1
            else:
                wait = max(wait, self._receiver.retry_after * 2 ** (self._failed_attempts - 1))
            self._not_before = time.monotonic() + with_jitter(wait)
            return gives_up


def with_jitter(seconds: float) -> float:
    """Lengthens a wait by up to a quarter, at random."""
    return seconds * random.uniform(1, 1 + _JITTER)


def asked_wait(retry_after: str, now: float) -> float:
    """Returns the seconds that a Retry-After header asks for, capped, or 0 if it makes no sense."""
    try:
        if retry_after.strip().isdecimal():
            seconds = float(retry_after)
        else:
            seconds = calendar.timegm(parsedate_to_datetime(retry_after).utctimetuple()) - now
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _MAX_RETRY_AFTER)


def _post(message: object, receiver: Receiver, path: str) -> None:
    url, headers = address(receiver)
    if not url.endswith(path):
        url = url.rstrip("/") + path
    try:
        # The body is never read, and a redirect must not carry the headers elsewhere.
        with requests.post(
            url,
            json=message,
            headers=headers,
            timeout=receiver.timeout,
            allow_redirects=False,
            stream=True,
        ) as response:
            status, retry_after = response.status_code, response.headers.get("Retry-After", "")
    except (OSError, ValueError) as error:
        raise _PassingError(f"The request failed ({type(error).__name__}).", _CHECK) from None
    cause = f"The receiver answered HTTP {status}."
    if status in (408, 429) or status >= 500:
        raise _PassingError(cause, _CHECK, asked_wait(retry_after, time.time()))
    if status >= 300:
        raise AgentError(cause, _CHECK)


def address(receiver: Receiver) -> tuple[str, dict[str, str]]:
    """Returns a receiver's URL and headers.

    Their files are read for each message, so a rotated secret needs no reload.
    """
    url = _read_secret(receiver.url_file).strip() if receiver.url_file else receiver.url or ""
    if not url.startswith(("http://", "https://")):
        raise AgentError(f"{receiver.url_file} does not hold a URL.", "Put only the URL in it.")
    headers = dict(receiver.headers)
    lines = _read_secret(receiver.headers_file).splitlines() if receiver.headers_file else []
    for number, line in enumerate(lines, start=1):
        name, colon, value = map(str.strip, line.partition(":"))
        if name and not name.startswith("#"):
            if not colon:
                place = f"{receiver.headers_file}, line {number}"
                raise AgentError(f"{place} is not a header.", "Write it as `Name: value`.")
            headers[name] = value
    return url, headers


def _read_secret(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except (OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise _PassingError(f"Cannot read {path}: {why}.", "Check the file.") from None
