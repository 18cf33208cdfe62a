"""docker-py over ssh:// through the docker CLI, so that keys, agents and jump hosts work alike."""

import socket
import subprocess
from typing import Any

import docker
import requests
import urllib3

_ANY_API_VERSION = "1.41"


def open_api(host: str, timeout: float) -> docker.APIClient:
    adapter = _Adapter(host, timeout)

    def client(version: str) -> docker.APIClient:
        api = docker.APIClient("unix:///unused", version, round(timeout))
        api.trust_env = False
        api.mount("http+docker://", adapter)
        return api

    return client(client(_ANY_API_VERSION).version(api_version=False)["ApiVersion"])


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, host: str, timeout: float) -> None:
        super().__init__()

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

        class Pool(urllib3.HTTPConnectionPool):
            ConnectionCls = Connection

        self._pool = Pool("localhost")

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        return self._pool

    def close(self) -> None:
        self._pool.close()
        super().close()
