"""Agents on loopback: the real server and routes, over a node that a test has written down."""

import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress

from agent.config.schema import Docker
from agent.daemon.routes import Routes
from agent.daemon.server import serving
from agent.host.docker import swarm_tls
from agent.model.activity import Activity
from agent.model.snapshot import Membership
from agent.status.metrics import Metrics
from rig.certificates import authority, manager

TOKEN = "c0ffee-for-tests-only"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def write_token(path, content=TOKEN, mode=0o600):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(mode)
    return path


def context_for(address):
    """That of the node whose id is `id-ADDRESS`."""
    return swarm_tls.server_context(authority().node(f"id-{address}"), Docker())


@contextmanager
def agent_at(address, config, assessment, activity=None):
    """On `config.cluster.port`. With no assessment, it has yet to take its first look."""
    routes, context = Routes(), context_for(address)
    routes.configure(config)
    routes.membership = Membership(f"id-{address}", address, managers=manager().managers)
    if assessment is not None:
        routes.publish(assessment, activity or Activity())
    with serving(f"{address}:{config.cluster.port}", routes, Metrics(), lambda: context):
        yield routes


@contextmanager
def server_at(address, port, behave, context="its own"):
    """Something else on an agent's port. `behave` gets the connection; the requests are yielded."""
    requests, context = [], context_for(address) if context == "its own" else context

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), ExitStack() as stack:
                client = self.request
                if context:
                    client = stack.enter_context(context.wrap_socket(client, server_side=True))
                requests.append(client.recv(2**16))
                behave(client)

    with socketserver.ThreadingTCPServer((address, port), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield requests
        finally:
            server.shutdown()
