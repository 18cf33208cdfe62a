"""What the daemon alone asks of Docker, through docker-py: events, kills and restarts."""

import contextlib
from collections.abc import Iterator
from typing import Any

import docker
import requests
import urllib3

from agent import config
from agent.host import docker_socket

_EVENTS = ["start", "die", "pause", "unpause", "update", "rename"]
_ANY_API_VERSION = "1.41"
_ACTION_TIMEOUT = 60
# docker-py lets the errors of the layers below it through.
_ERRORS = (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError, ValueError)


def events(settings: config.Docker) -> Iterator[str]:
    with _translated_errors(settings):
        api = _connect(settings)
        stream = api.events(decode=True, filters={"type": "container", "event": _EVENTS})

    def ids() -> Iterator[str]:
        with contextlib.closing(api), _translated_errors(settings):
            yield from (event["Actor"]["ID"] for event in stream)

    return ids()


@contextlib.contextmanager
def patient_session(settings: config.Docker) -> Iterator[docker.APIClient]:
    with _translated_errors(settings), contextlib.closing(_connect(settings)) as api:
        api.timeout = _ACTION_TIMEOUT
        yield api


def _connect(settings: config.Docker) -> docker.APIClient:
    adapter = _Adapter(settings)
    try:
        version = _client(settings, _ANY_API_VERSION, adapter).version(api_version=False)
    except BaseException:
        adapter.close()
        raise
    return _client(settings, version["ApiVersion"], adapter)


def _client(settings: config.Docker, version: str, adapter: "_Adapter") -> docker.APIClient:
    url = f"unix://{settings.socket}"
    api = docker.APIClient(url, version, timeout=max(1, round(settings.timeout)))
    api.trust_env = False  # a proxy is no way to a local socket
    api.mount("http+docker://", adapter)
    return api


@contextlib.contextmanager
def _translated_errors(settings: config.Docker) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        raise docker_socket.refusal(settings, error.explanation) from None
    except _ERRORS as error:
        timed_out = isinstance(error, requests.Timeout)
        raise docker_socket.failure(settings, error, timed_out=timed_out) from None


class _Adapter(requests.adapters.HTTPAdapter):
    """Replaces docker-py's own, which opens an unguarded connection for each URL."""

    def __init__(self, settings: config.Docker) -> None:
        super().__init__()

        class Connection(urllib3.connection.HTTPConnection):
            def connect(self) -> None:
                self.sock = docker_socket.connect(settings)

        class Pool(urllib3.HTTPConnectionPool):
            ConnectionCls = Connection

        self._pool = Pool("localhost")

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        return self._pool

    def close(self) -> None:
        self._pool.close()
        super().close()
