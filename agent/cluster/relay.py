"""Lets the docker group on a manager ask the agents through its daemon, which has the key.

Both ends are here. They speak HTTP on a local socket that only root and that group can open.
"""

import contextlib
import http.client
import json
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from agent.cluster import client, credentials
from agent.cluster.client import Failure, Reply, Request, Results
from agent.config.schema import Config
from agent.model.snapshot import Membership
from agent.util.errors import AgentError

# Not under paths.run: a client may be unable to read the config, or to enter that folder.
SOCKET = Path("/run/swarm-gpu-agent-cluster.sock")
MAX_BYTES = 2**20  # of a question
MAX_AT_ONCE = 4
_LONGEST_PATIENCE = 60.0
_WAIT_FOR_A_TURN = 30.0
# The manager's node id, each node's address by its id, and the request.
_Question = tuple[str, dict[str, str], Request]


def ask(manager_id: str, addresses: Mapping[str, str], request: Request) -> Results | None:
    """Has the daemon on this machine send the request. Returns None unless it is that manager's.

    It returns None only if nothing was sent, so that the caller may try another way.
    """
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(2 * request.patience + _WAIT_FOR_A_TURN)
        try:
            connection.sock.connect(str(SOCKET))
        except OSError:
            return None
        try:
            connection.request("POST", "/", json.dumps((manager_id, addresses, request)))
            results = json.load(connection.getresponse())
        except (OSError, ValueError, http.client.HTTPException):
            return dict.fromkeys(addresses, Failure("This manager's agent did not pass it on."))
    if results is None:
        return None
    return {
        key: Failure(*each) if len(each) == 1 else Reply(each[0], each[1].encode("latin-1"))
        for key, each in results.items()
    }


def answer(
    own: Membership, config: Config, http_request: dict[str, Any], start_response: Any
) -> Iterable[bytes]:
    """Answers `ask`, as a WSGI application. It sends `null` if it cannot speak for that manager."""
    question: _Question = msgspec.json.decode(http_request["wsgi.input"].read(), type=_Question)
    manager_id, addresses, request = question
    request = request._replace(patience=min(request.patience, _LONGEST_PATIENCE))
    results = None
    if manager_id == own.node_id:
        with contextlib.suppress(AgentError):  # `cluster-cut-off` tells why
            proof = credentials.with_key(own, config) or credentials.with_token(own, config)
            results = {
                key: each if isinstance(each, Failure) else (each[0], each[1].decode("latin-1"))
                for key, each in client.send_all(
                    addresses, config.cluster.port, request, proof
                ).items()
            }
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(results).encode()]
