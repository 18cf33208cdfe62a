"""docker-py over ssh:// through the docker CLI, so that keys, agents and jump hosts work alike."""

import socket
import subprocess

import docker
import urllib3

from agent.host.docker.transport import ANY_API_VERSION, Adapter


def open_api(host: str, timeout: float) -> docker.APIClient:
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
