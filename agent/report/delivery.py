"""Posts JSON to one receiver, on its own thread, so that no receiver can delay detection.

A URL or header can be a secret, and the HTTP library quotes them in its errors, so those
errors are never passed on.
"""

import threading
from collections import Counter, deque
from pathlib import Path

import requests
import tenacity

from agent.config import Receiver
from agent.encoding import decode_text
from agent.errors import AgentError
from agent.report.log import log

_ATTEMPTS = 5
_QUEUE_LENGTH = 100
_CHECK = "Check the receiver, and its entry under alerts in the config."

# Counts by (receiver, "sent" | "failed" | "dropped"). It outlives the couriers, over reloads.
Tally = Counter[tuple[str, str]]


class _PassingError(AgentError):
    """Worth another try."""


class Courier:
    def __init__(
        self, name: str, receiver: Receiver, tally: Tally, path: str = "", latest_only: bool = False
    ) -> None:
        """With `latest_only`, each message holds the whole state and outdates those before it."""
        self._name = name
        self._receiver = receiver
        self._tally = tally
        self._path = path
        self._latest_only = latest_only
        self._queue: deque[object] = deque(maxlen=1 if latest_only else _QUEUE_LENGTH)
        self._changed = threading.Condition()
        self._closing = False
        self._sending = False
        self._failing = False
        tally.update({(name, outcome): 0 for outcome in ("sent", "failed", "dropped")})
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def send(self, message: object) -> None:
        with self._changed:
            if len(self._queue) == _QUEUE_LENGTH:  # the oldest gives way
                self._tally[self._name, "dropped"] += 1
            self._queue.append(message)
            self._changed.notify()

    def close(self) -> None:
        """What is queued still goes out, for as long as the process lives."""
        with self._changed:
            self._closing = True
            self._changed.notify()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)
        if unsent := len(self._queue) + self._sending:
            log.warning("delivery_abandoned", receiver=self._name, messages=unsent)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closing)
                if not self._queue:
                    return
                message, self._sending = self._queue.popleft(), True
            self._deliver(message)
            self._sending = False

    def _deliver(self, message: object) -> None:
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, _PassingError) and not self._is_outdated()
            ),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=tenacity.wait_exponential(multiplier=self._receiver.retry_after),
            reraise=True,
        )
        try:
            attempts(self._attempt, message)
        except AgentError:
            if not self._is_outdated():
                with self._changed:
                    self._tally[self._name, "dropped"] += 1

    def _is_outdated(self) -> bool:
        return self._latest_only and bool(self._queue)

    def _attempt(self, message: object) -> None:
        try:
            self._post(message)
        except AgentError as error:
            self._tally[self._name, "failed"] += 1
            if not self._failing:
                log.error(
                    "delivery_failed", receiver=self._name, message=error.cause, fix=error.fix
                )
            self._failing = True
            raise
        self._tally[self._name, "sent"] += 1
        if self._failing:
            log.info("delivery_recovered", receiver=self._name)
        self._failing = False

    def _post(self, message: object) -> None:
        url, headers = address(self._receiver)
        if not url.endswith(self._path):
            url = url.rstrip("/") + self._path
        try:
            # The body is never read, and a redirect must not carry the headers elsewhere.
            with requests.post(
                url,
                json=message,
                headers=headers,
                timeout=self._receiver.timeout,
                allow_redirects=False,
                stream=True,
            ) as response:
                status = response.status_code
        except (OSError, ValueError) as error:
            raise _PassingError(f"The request failed ({type(error).__name__}).", _CHECK) from None
        if status >= 300:
            kind = _PassingError if status in (408, 429) or status >= 500 else AgentError
            raise kind(f"The receiver answered HTTP {status}.", _CHECK)


def address(receiver: Receiver) -> tuple[str, dict[str, str]]:
    """Its URL and headers. Files are read for each message, so a rotated secret just works."""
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
