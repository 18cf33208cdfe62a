"""Admits or refuses each request for the node's documents, and has `documents.py` answer it.

Requests are answered on the server's threads, from what the loop last published.
"""

import contextlib
import hmac
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from agent.cluster import fates, lessors, owners, swarm
from agent.cluster.rules import permissions
from agent.cluster.rules.permissions import Caller, Need
from agent.config.schema import Config
from agent.daemon import documents
from agent.daemon.connections import PEER_CERTIFICATE
from agent.daemon.documents import HttpError, Published, Query
from agent.host.docker.swarm_tls import MANAGER_UNIT
from agent.host.token_file import read_token
from agent.model.activity import Activity
from agent.model.assessment import Assessment
from agent.model.documents import Document
from agent.model.snapshot import Membership
from agent.util.errors import AgentError
from agent.util.log import LogOnce

MAX_QUERIES = 2  # of the usage database or the set-up, at once
MAX_INQUIRIES = 4  # about tasks, at once
MAX_CHANGES = 2
MAX_ACCOUNTING = 1  # about owners and lessors, which can be asked again
# Two stay free for scrapes and `/status`.
THREADS = 2 + MAX_QUERIES + MAX_INQUIRIES + MAX_CHANGES + MAX_ACCOUNTING
_PARAMETERS = {
    "/status": (),
    "/doctor": (),
    "/usage": ("since", "until", "by", "from"),
    "/history": ("since", "until", "at", "gpu"),
    fates.PATH: fates.PARAMETERS,
    owners.PATH: owners.PARAMETERS,
    lessors.PATH: ("node",),
    "/cordon": ("gpu", "reason", "by"),
    "/uncordon": ("gpu",),
}
_CHANGES = ("/cordon", "/uncordon")
_ABOUT_A_NODE = (fates.PATH, owners.PATH, lessors.PATH)
_ALSO_IN_PLAIN = ("/status", "/usage", "/history", fates.PATH)


class Routes:
    """Answers the other agents and the `cluster` commands."""

    def __init__(self) -> None:
        self.membership = Membership()  # as of the last scan
        self._config = Config()
        self._published: Published | None = None
        self._token_log = LogOnce("token_refused")
        self._queries = threading.BoundedSemaphore(MAX_QUERIES)
        self._inquiries = threading.BoundedSemaphore(MAX_INQUIRIES)
        self._changes = threading.BoundedSemaphore(MAX_CHANGES)
        self._accounting = threading.BoundedSemaphore(MAX_ACCOUNTING)

    def configure(self, config: Config) -> None:
        """Takes up a config, and checks its token file."""
        self._config = config
        self._token()  # so that a bad file is logged now, and not at the first request

    def publish(self, assessment: Assessment, activity: Activity, at: float | None = None) -> None:
        """Takes the latest scan, whose age counts from `at` on the monotonic clock, or from now."""
        self._published = Published(assessment, activity, at or time.monotonic())

    def serves_in_plain(self, path: str) -> bool:
        """Tells whether the path is a route without TLS too, which none is without a token file."""
        return self._config.cluster.token_file is not None and path in _ALSO_IN_PLAIN

    def answer(self, request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        """Answers a request with JSON, as a WSGI application."""
        try:
            status, document = HTTPStatus.OK, self._document(request)
        except HttpError as error:
            status, document = error.status, {"error": str(error)}
        headers = [("Content-Type", "application/json"), ("Cache-Control", "no-store")]
        if status == HTTPStatus.UNAUTHORIZED:
            headers.append(("WWW-Authenticate", "Bearer"))
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers.append(("Allow", _method_for(request["PATH_INFO"])))
        start_response(f"{status.value} {status.phrase}", headers)
        return [json.dumps(document).encode()]

    def _document(self, request: dict[str, Any]) -> Mapping[str, object]:
        path, query = request["PATH_INFO"], dict(parse_qsl(request["QUERY_STRING"]))
        self._admit(self._caller(request), path, query)
        if path not in _PARAMETERS:
            raise HttpError(HTTPStatus.NOT_FOUND, "This release has no such route.")
        if request["REQUEST_METHOD"] != _method_for(path):
            raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, f"Only {_method_for(path)} is served.")
        if not set(query).issubset(_PARAMETERS[path]):
            known = ", ".join(_PARAMETERS[path]) or "none"
            raise HttpError(HTTPStatus.BAD_REQUEST, f"The parameters of {path} are: {known}.")
        if (latest := self._published) is None:
            raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "The agent is starting.")
        if path == "/status":
            return documents.status(latest, self._config)
        snapshot = latest.assessment.snapshot
        slow: dict[str, tuple[Callable[[Query, Config], Document], threading.Semaphore]] = {
            "/doctor": (lambda _, config: documents.doctor(snapshot, config), self._queries),
            "/usage": (documents.usage, self._queries),
            "/history": (documents.history, self._queries),
            fates.PATH: (documents.tasks, self._inquiries),
            owners.PATH: (documents.task_owners, self._accounting),
            lessors.PATH: (documents.lessor, self._accounting),
            "/cordon": (documents.cordon, self._changes),
            "/uncordon": (documents.uncordon, self._changes),
        }
        build, slots = slow[path]
        with _in_a_slot(slots):
            return build(query, self._config) | {"node": snapshot.node}

    def _admit(self, caller: Caller, path: str, query: Query) -> None:
        need: Need = "change" if path in _CHANGES else "read"
        own = self.membership
        # The list of managers may be older than a promotion or a demotion.
        is_listed = permissions.is_manager(caller, own)
        if caller.has_managers_certificate and (need == "change" or not is_listed):
            with _in_a_slot(self._changes):
                own = swarm.read_membership(self._config.docker)
            if not own.managers:
                raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "Docker knows of no manager now.")
        about = query.get("node") if path in _ABOUT_A_NODE else None
        if why := permissions.refusal(caller, need, own, about):
            is_known = caller.node_id or caller.has_token
            raise HttpError(HTTPStatus.FORBIDDEN if is_known else HTTPStatus.UNAUTHORIZED, why)
        if about == caller.node_id:
            return
        if path == lessors.PATH:
            raise HttpError(HTTPStatus.FORBIDDEN, "A node may speak only for itself.")
        # Another label may hold a secret, which Swarm gives only to the nodes that run the service.
        label = self._config.usage.owner_label
        if path == owners.PATH and query.get("label", label) != label:
            raise HttpError(HTTPStatus.FORBIDDEN, f"Of other nodes' tasks, only `{label}` is told.")

    def _caller(self, request: dict[str, Any]) -> Caller:
        certificate = request[PEER_CERTIFICATE] or {}
        subject = dict(pair for part in certificate.get("subject", ()) for pair in part)
        return Caller(
            node_id=subject.get("commonName", ""),
            has_managers_certificate=subject.get("organizationalUnitName") == MANAGER_UNIT,
            has_token=self._is_token(request.get("HTTP_AUTHORIZATION", "")),
        )

    def _is_token(self, authorization: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        token = self._token() if scheme.lower() == "bearer" else None
        return token is not None and hmac.compare_digest(given.strip().encode(), token.encode())

    def _token(self) -> str | None:
        with self._token_log:
            if path := self._config.cluster.token_file:
                return read_token(path)
        return None


def _method_for(path: str) -> str:
    return "POST" if path in (*_CHANGES, lessors.PATH) else "GET"


@contextlib.contextmanager
def _in_a_slot(slots: threading.Semaphore) -> Iterator[None]:
    """Runs work that can take seconds in a free slot, or else refuses it.

    Work that waited for a slot would keep a thread from scrapes.
    """
    if not slots.acquire(blocking=False):
        raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "Other queries are under way.")
    try:
        yield
    except AgentError as error:
        raise HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, str(error)) from None
    finally:
        slots.release()
