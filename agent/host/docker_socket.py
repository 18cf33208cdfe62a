"""Connections to dockerd's socket that never start a dockerd which someone has stopped."""

import contextlib
import http.client
import json
import socket
import struct
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from agent import config
from agent.errors import DockerStoppedError, NoAnswerError
from agent.host import systemd

_CREDENTIALS = struct.Struct("3i")


def connect(settings: config.Docker) -> socket.socket:
    # `systemctl stop docker` leaves docker.socket listening, and any client undoes the stop.
    if systemd.connecting_would_start(settings.unit, settings.socket):
        raise _not_running(settings)
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    connection.settimeout(settings.timeout)
    try:
        connection.connect(str(settings.socket))
    except PermissionError:
        connection.close()
        raise NoAnswerError(
            f"No permission to use {settings.socket}.", "Run it with sudo."
        ) from None
    except OSError:
        connection.close()
        raise _not_running(settings) from None
    if listener_pid(connection) == 0:
        connection.close()
        cause = "Docker runs outside the agent's PID namespace, so its containers are hidden."
        raise NoAnswerError(cause, "Run the agent on the host.")
    return connection


def listener_pid(connection: socket.socket) -> int:
    """Who opened the socket: dockerd, or systemd for it. 0 if outside this PID namespace."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[0])


def _not_running(settings: config.Docker) -> NoAnswerError:
    return DockerStoppedError(
        f"Docker is not running at {settings.socket}.",
        "Start it (`systemctl start docker`), or set docker.socket in the config.",
    )


def refusal(settings: config.Docker, explanation: object) -> NoAnswerError:
    return NoAnswerError(f"Docker refused: {explanation}.", _see_journal(settings))


def failure(settings: config.Docker, error: Exception, *, timed_out: bool) -> NoAnswerError:
    cause = f"The connection to Docker failed ({type(error).__name__})."
    return NoAnswerError(
        "Docker did not answer in time." if timed_out else cause, _see_journal(settings)
    )


def _see_journal(settings: config.Docker) -> str:
    return f"See `journalctl -u {settings.unit}`."


class Queries(http.client.HTTPConnection):
    """Plain GETs. To import docker-py and ask through it would take a quarter of `status`."""

    def __init__(self, settings: config.Docker) -> None:
        super().__init__("localhost")
        self._settings = settings
        self._prefix = ""

    def connect(self) -> None:
        self.sock = connect(self._settings)

    def get(self, path: str, *, may_be_gone: bool = False, **query: str) -> Any:
        if self.sock is not None:
            with self._translated_errors(), contextlib.suppress(ConnectionError):
                return self._get(path, query, may_be_gone)
            self.close()  # dockerd has closed it since the last call
        with self._translated_errors():
            self._prefix = ""  # this dockerd may speak another API version than the last
            self._prefix = f"/v{self._get('/version', {})['ApiVersion']}"
            return self._get(path, query, may_be_gone)

    def _get(self, path: str, query: dict[str, str], may_be_gone: bool = False) -> Any:
        self.request("GET", f"{self._prefix}{path}?{urlencode(query)}")
        response = self.getresponse()
        document = json.loads(response.read())
        if response.status == 404 and may_be_gone:
            return None
        if response.status != 200:
            raise refusal(self._settings, document["message"])
        return document

    @contextlib.contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except NoAnswerError:
            self.close()
            raise
        except (http.client.HTTPException, OSError, ValueError, KeyError, TypeError) as error:
            self.close()
            timed_out = isinstance(error, TimeoutError)
            raise failure(self._settings, error, timed_out=timed_out) from None
