"""Carries docker-py's requests over connections of our own, such as ssh through the docker CLI."""

import socket
import subprocess
from typing import Any

import docker
import requests
import urllib3

ANY_API_VERSION = "1.41"


class Adapter(requests.adapters.HTTPAdapter):
    """Replaces docker-py's own adapter, which opens an unguarded connection for each URL."""

    def __init__(self, connection: type[urllib3.connection.HTTPConnection]) -> None:
        super().__init__()

        class Pool(urllib3.HTTPConnectionPool):
            ConnectionCls = connection

        self._pool = Pool("localhost")

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the one pool of connections, whatever the request."""
        return self._pool

    def close(self) -> None:
        """Closes the pool's connections, and then the adapter."""
        self._pool.close()
        super().close()


def open_api(host: str, timeout: float) -> docker.APIClient:
    """Returns a client that reaches `host` by `docker system dial-stdio`, in its API version."""
    adapter = _adapter(host, timeout)

    def client(version: str) -> docker.APIClient:
        api = docker.APIClient("unix:///unused", version, round(timeout))
        api.trust_env = False
        api.mount("http+docker://", adapter)
        return api

    return client(client(ANY_API_VERSION).version(api_version=False)["ApiVersion"])


def _adapter(host: str, timeout: float) -> Adapter:
    class Connection(urllib3.connection.HTTPConnection):
        relay: subprocess.Popen[bytes] | None = None

        def connect(self) -> None:
            self.sock, far_end = socket.socketpair()
            self.sock.settimeout(timeout)
            command = ["docker", f"--host={host}", "system", "dial-stdio"]
            with far_end:
                # In its own session, so that Ctrl-C leaves us the means to clean up.
                self.relay = subprocess.Popen(
                    command,
                    stdin=far_end.fileno(),
                    stdout=far_end.fileno(),
                    start_new_session=True,
                )

        def close(self) -> None:
            super().close()
            if self.relay is not None:
                self.relay.kill()
                self.relay.wait()

    return Adapter(Connection)
