"""Copies the output of a job's part to this process's own, each message once."""

import contextlib
import struct
import sys
import threading
from collections.abc import Iterator
from typing import BinaryIO

import docker

from agent.config import schema
from agent.host.docker.manager import manager
from agent.util.durations import parse_timestamp
from agent.util.errors import NoAnswerError

_HEADER = struct.Struct(">BxxxL")
_STDOUT, _STDERR = 1, 2
_MAX_MESSAGE = 2**22


class Output:
    """Follows one task's log. A stream that breaks is taken up again where it was."""

    def __init__(self, settings: schema.Docker, task_id: str, prefix: str = "") -> None:
        self._settings = settings
        self._task_id = task_id
        self._prefix = prefix.encode()
        self._lock = threading.Lock()
        # By stream: the time of the last message that was printed, and how many had that time.
        self._printed: dict[int, tuple[bytes, int]] = {}
        self._is_mid_line: dict[int, bool] = {}
        self._follower: threading.Thread | None = None
        self.is_closed = False  # nobody reads our output any longer

    def follow(self) -> None:
        """Prints new messages from another thread, unless one is at that already."""

        def run() -> None:
            with contextlib.suppress(NoAnswerError):  # the next call starts anew
                self._copy(follow=True)

        if self._follower is None or not self._follower.is_alive():
            self._follower = threading.Thread(target=run, name="output", daemon=True)
            self._follower.start()

    def catch_up(self) -> None:
        """Prints all that has not been printed so far. Raises NoAnswerError."""
        self._copy(follow=False)

    def _copy(self, *, follow: bool) -> None:
        with self._lock:
            # The streams' messages can be a moment out of order.
            latest = max((stamp for stamp, _ in self._printed.values()), default=b"")
        since = max(0.0, parse_timestamp(latest.decode()) - 5) if latest else 0.0
        seen: dict[int, tuple[bytes, int]] = {}
        with manager(self._settings) as api:
            for stream, message in _messages(api, self._task_id, since, follow=follow):
                if stream not in (_STDOUT, _STDERR):
                    cause = (
                        f"Docker gave only part of the output: {message.decode(errors='replace')}"
                    )
                    raise NoAnswerError(cause.strip(), "Try again once its node is up.")
                stamp, _, data = message.partition(b" ")
                # A message from a clock that was set back counts on from the one before it.
                last, count = seen.get(stream, (b"", 0))
                seen[stream] = (stamp, 1) if stamp > last else (last, count + 1)
                with self._lock:
                    if seen[stream] > self._printed.get(stream, (b"", 0)):
                        self._printed[stream] = seen[stream]
                        self._print(stream, data)
                if self.is_closed:
                    return

    def _print(self, stream: int, data: bytes) -> None:
        target: BinaryIO = (sys.stdout if stream == _STDOUT else sys.stderr).buffer
        prefix = b"" if self._is_mid_line.get(stream) else self._prefix
        self._is_mid_line[stream] = not data.endswith(b"\n")
        try:
            target.write(prefix + data)
            target.flush()
        except OSError:
            self.is_closed = True


def _messages(
    api: docker.APIClient, task_id: str, since: float, *, follow: bool
) -> Iterator[tuple[int, bytes]]:
    """Yields a task's messages with their streams, which docker-py's own call does not tell."""
    query = {"stdout": 1, "stderr": 1, "timestamps": 1, "follow": int(follow), "since": int(since)}
    url = f"{api.base_url}/v{api.api_version}/tasks/{task_id}/logs"
    with api.get(url, params=query, stream=True, timeout=None if follow else api.timeout) as answer:
        if not answer.ok:
            raise docker.errors.APIError("logs", answer, answer.json().get("message"))
        while len(header := answer.raw.read(_HEADER.size)) == _HEADER.size:
            stream, length = _HEADER.unpack(header)
            message = answer.raw.read(min(length, _MAX_MESSAGE))
            if len(message) < length:
                return
            yield stream, message
