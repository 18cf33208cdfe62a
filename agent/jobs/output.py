"""Copies the output of a job's part to this process's own, each message once."""

import contextlib
import os
import struct
import threading
from collections.abc import Iterator

import docker

from agent.config import schema
from agent.host.docker.manager import manager
from agent.jobs.rules.output import Message, Printed, Reading
from agent.util.errors import NoAnswerError

_HEADER = struct.Struct(">BxxxL")
_STREAMS = (1, 2)  # Docker numbers stdout and stderr as their files are numbered
_MAX_MESSAGE = 2**22
# A stream goes silent for good when the node connects to its manager anew, so a silent one is
# opened again. That makes the node read the whole log, so it is done ever less often.
_FIRST_SILENCE, _LONGEST_SILENCE = 5.0, 120.0


class Output:
    """Follows one task's log. A stream that breaks is taken up again where it was."""

    def __init__(self, settings: schema.Docker, task_id: str, prefix: str = "") -> None:
        self._settings = settings
        self._task_id = task_id
        self._prefix = prefix.encode()
        self._lock = threading.Lock()
        self._printed = Printed()
        self._follower: threading.Thread | None = None
        self._silence = _FIRST_SILENCE
        self.write_error: OSError | None = None  # after which nothing more is printed

    @property
    def is_empty(self) -> bool:
        """Tells whether there has been nothing to print so far."""
        return not self._printed.places

    def follow(self) -> None:
        """Prints new messages from another thread, unless one is at that already."""

        def run() -> None:
            with contextlib.suppress(NoAnswerError):  # the next call starts anew
                self._copy(self._silence, follow=True)
            self._silence = min(2 * self._silence, _LONGEST_SILENCE)

        if self._follower is None or not self._follower.is_alive():
            self._follower = threading.Thread(target=run, name="output", daemon=True)
            self._follower.start()

    def catch_up(self) -> None:
        """Prints all that has not been printed so far. Raises NoAnswerError."""
        self._copy(_LONGEST_SILENCE, follow=False)

    def _copy(self, timeout: float, *, follow: bool) -> None:
        with self._lock:
            since, reading = self._printed.since(), Reading()
        with manager(self._settings) as api:
            for message in _messages(api, self._task_id, since, timeout, follow=follow):
                with self._lock:
                    if self.write_error:
                        return
                    prefix = b"" if message.stream in self._printed.mid_line else self._prefix
                    if self._printed.take(message, reading):
                        self._print(message.stream, prefix + message.data)

    def _print(self, file: int, data: bytes) -> None:
        # Not by `sys.stdout`, which would keep what it cannot write, and fail again at the exit.
        try:
            while data:
                data = data[os.write(file, data) :]
        except OSError as error:
            self.write_error = error


def _messages(
    api: docker.APIClient, task_id: str, since: int, timeout: float, *, follow: bool
) -> Iterator[Message]:
    """Yields a task's messages with their streams, which docker-py's own call does not tell."""
    query = {"stdout": 1, "stderr": 1, "timestamps": 1, "follow": int(follow), "since": since}
    url = f"{api.base_url}/v{api.api_version}/tasks/{task_id}/logs"
    with api.get(url, params=query, stream=True, timeout=timeout) as answer:
        if not answer.ok:
            raise docker.errors.APIError("logs", answer, answer.json().get("message"))
        while len(header := answer.raw.read(_HEADER.size)) == _HEADER.size:
            stream, length = _HEADER.unpack(header)
            frame = answer.raw.read(min(length, _MAX_MESSAGE))
            if len(frame) < length:
                raise NoAnswerError("Docker broke off the output.", "Try again.")
            if stream not in _STREAMS:
                cause = f"Docker gave only part of the output: {frame.decode(errors='replace')}"
                raise NoAnswerError(cause.strip(), "Try again once its node is up.")
            stamp, _, data = frame.partition(b" ")
            yield Message(stream, stamp, data)
