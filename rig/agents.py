"""Agents on loopback: the real server and routes, over a node that a test has written down."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from agent.daemon.routes import Routes
from agent.daemon.server import serving
from agent.model.activity import Activity
from agent.status.metrics import Metrics

TOKEN = "c0ffee-for-tests-only"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def write_token(path, content=TOKEN, mode=0o600):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(mode)
    return path


@contextmanager
def agent_at(address, config, assessment, activity=None):
    """On `config.cluster.port`. With no assessment, it has yet to take its first look."""
    routes = Routes()
    routes.configure(config)
    if assessment is not None:
        routes.publish(assessment, activity or Activity())
    with serving(Metrics(), f"{address}:{config.cluster.port}", routes):
        yield routes


@contextmanager
def server_at(address, port, behave):
    """Something else on an agent's port. `behave` gets the connection; the requests are yielded."""
    requests = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                requests.append(self.request.recv(2**16))
                behave(self.request)

    with socketserver.ThreadingTCPServer((address, port), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield requests
        finally:
            server.shutdown()
