"""Connects docker-py to the local socket, without starting a dockerd that someone has stopped."""

import contextlib
import socket
import struct
from collections.abc import Iterator

import docker
import requests
import urllib3

from agent.config import schema
from agent.host.docker.transport import ANY_API_VERSION, Adapter
from agent.host.systemd import units
from agent.util.errors import DockerStoppedError, NoAnswerError

_CREDENTIALS = struct.Struct("3i")
# docker-py lets the errors of the layers below it through.
_ERRORS = (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError, ValueError)


def connect(settings: schema.Docker) -> socket.socket:
    """Connects to Docker's socket, unless systemd says that doing so would start dockerd.

    A stop of dockerd that begins between asking systemd and connecting is still undone by
    docker.socket. Raises NoAnswerError if there is no usable connection.
    """
    # `systemctl stop docker` leaves docker.socket listening, and any client undoes the stop.
    if units.connecting_would_start(settings.unit, settings.socket):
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
    """Returns the PID that opened the socket: dockerd's, or that of systemd on its behalf.

    The result is 0 if that process is outside this PID namespace.
    """
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[0])


def _not_running(settings: schema.Docker) -> NoAnswerError:
    return DockerStoppedError(
        f"Docker is not running at {settings.socket}.",
        "Start it (`systemctl start docker`), or set docker.socket in the config.",
    )


def open_api(settings: schema.Docker) -> docker.APIClient:
    """Returns a client that speaks this dockerd's version of the API."""
    adapter = _adapter(settings)
    with contextlib.ExitStack() as on_failure, translated_errors(settings):
        on_failure.callback(adapter.close)
        version = _client(settings, ANY_API_VERSION, adapter).version(api_version=False)
        api = _client(settings, version["ApiVersion"], adapter)
        on_failure.pop_all()
    return api


@contextlib.contextmanager
def translated_errors(settings: schema.Docker) -> Iterator[None]:
    """Turns the errors of docker-py, and of the layers below it, into `NoAnswerError`."""
    see_journal = f"See `journalctl -u {settings.unit}`."
    try:
        yield
    except docker.errors.APIError as error:
        raise NoAnswerError(f"Docker refused: {error.explanation}.", see_journal) from None
    except requests.Timeout:
        raise NoAnswerError("Docker did not answer in time.", see_journal) from None
    except _ERRORS as error:
        cause = f"The connection to Docker failed ({type(error).__name__})."
        raise NoAnswerError(cause, see_journal) from None


def _client(settings: schema.Docker, version: str, adapter: Adapter) -> docker.APIClient:
    api = docker.APIClient(f"unix://{settings.socket}", version)
    api.timeout = settings.timeout  # type: ignore[assignment]
    api.trust_env = False  # a proxy is no way to a local socket
    api.mount("http+docker://", adapter)
    return api


def _adapter(settings: schema.Docker) -> Adapter:
    class Connection(urllib3.connection.HTTPConnection):
        def connect(self) -> None:
            self.sock = connect(settings)

    return Adapter(Connection)
