"""Connections to dockerd's socket that never start a dockerd which someone has stopped."""

import socket
import struct
from typing import Any

import requests
import urllib3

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


class Adapter(requests.adapters.HTTPAdapter):
    """Replaces docker-py's own, which opens an unguarded connection for each URL."""

    def __init__(self, settings: config.Docker) -> None:
        super().__init__()

        class Connection(urllib3.connection.HTTPConnection):
            def connect(self) -> None:
                self.sock = connect(settings)

        class Pool(urllib3.HTTPConnectionPool):
            ConnectionCls = Connection

        self._pool = Pool("localhost")

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        return self._pool

    def close(self) -> None:
        self._pool.close()
        super().close()
