"""A manager's API on loopback, over a swarm that is only written down.

It is for what real nodes cannot give: hundreds of them, and names that Docker would refuse.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import certificates
from rig.scenes import KIND

_LONG_AGO = "2026-01-01T00:00:00.123456789Z"


def node(hostname, address, values=()):
    return {
        "ID": f"id-{address}",
        "Spec": {"Role": "worker", "Availability": "active"},
        "Description": {
            "Hostname": hostname,
            "Resources": {
                "NanoCPUs": 64 * 10**9,
                "MemoryBytes": 2**39,
                "GenericResources": _named(values),
            },
        },
        "Status": {"State": "ready", "Addr": address},
    }


def service(name, gpus=1, replicas=1):
    reserved = [{"DiscreteResourceSpec": {"Kind": KIND, "Value": gpus}}] if gpus else []
    template = {
        "ContainerSpec": {"Image": f"example.org/{name}:1@sha256:{'0' * 64}", "Init": False},
        "Resources": {"Limits": {}, "Reservations": {"GenericResources": reserved}},
        "RestartPolicy": {"Condition": "any", "Delay": 5 * 10**9, "MaxAttempts": 0},
        "Placement": {},
        "ForceUpdate": 0,
    }
    spec = {"Name": name, "Mode": {"Replicated": {"Replicas": replicas}}, "TaskTemplate": template}
    return {"ID": f"id-{name}", "Version": {"Index": 1}, "CreatedAt": _LONG_AGO, "Spec": spec}


def task(of, slot=1, on=None, values=(), container=""):
    """It runs if it is on a node, and else waits."""
    status = {"State": "running" if on else "pending", "Timestamp": _LONG_AGO}
    return {
        "ID": f"{of['ID']}-{slot}",
        "Version": {"Index": 1},
        "CreatedAt": _LONG_AGO,
        "UpdatedAt": _LONG_AGO,
        "Spec": of["Spec"]["TaskTemplate"],
        "ServiceID": of["ID"],
        "Slot": slot,
        "NodeID": on["ID"] if on else "",
        "Status": status | {"ContainerStatus": {"ContainerID": container}, "PortStatus": {}},
        "DesiredState": "running",
        "GenericResources": _named(values),
    }


@contextmanager
def manager_of(nodes, services=(), tasks=(), is_here=False):
    """Yields its DOCKER_HOST. If it `is_here`, a command can read its key."""
    documents = {"nodes": nodes, "services": services, "tasks": tasks}
    documents["version"] = {"ApiVersion": "1.45"}
    own = certificates.manager()
    documents["info"] = {
        "DockerRootDir": own.certificates.removesuffix("/swarm/certificates") if is_here else "/no",
        "Swarm": {"NodeID": own.node_id, "Cluster": {"TLSInfo": {"TrustRoot": own.trust_root}}},
    }
    bodies = {name: json.dumps(document).encode() for name, document in documents.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = bodies.get(self.path.partition("?")[0].rpartition("/")[2])
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"tcp://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _named(values):
    return [{"NamedResourceSpec": {"Kind": KIND, "Value": value}} for value in values]
