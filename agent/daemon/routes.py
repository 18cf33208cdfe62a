"""Serves the node's documents over HTTP, to whoever has the cluster's token.

Requests are answered on the server's threads, from what the loop last published and from the usage
database.
"""

import hmac
import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import Any, NamedTuple, cast, get_args
from urllib.parse import parse_qsl

from agent.cluster import fates
from agent.config.schema import Config
from agent.host.token_file import read_token
from agent.model.activity import Activity
from agent.model.assessment import Assessment
from agent.model.documents import Document
from agent.setup.runtime import gate_is_on
from agent.status.describe import describe
from agent.status.records import ServedStatus
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.documents import history_document, usage_document
from agent.usage.records import Grouping
from agent.usage.rules.gpu_names import gpus_named
from agent.usage.rules.moments import parse_moment
from agent.util.errors import AgentError
from agent.util.log import LogOnce

Query = Mapping[str, str]

MAX_QUERIES = 2  # of the usage database, at once
MAX_INQUIRIES = 4  # about tasks, at once
_PARAMETERS = {
    "/status": (),
    "/usage": ("since", "by"),
    "/history": ("since", "at", "gpu"),
    fates.PATH: fates.PARAMETERS,
}
_DAY = 86400.0


class _Published(NamedTuple):
    assessment: Assessment
    activity: Activity
    at: float  # by the monotonic clock


class _HttpError(Exception):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Routes:
    """Answers `/status`, `/usage`, `/history` and other nodes' inquiries about tasks."""

    def __init__(self) -> None:
        self._config = Config()
        self._published: _Published | None = None
        self._token_log = LogOnce("token_refused")
        self._slots = threading.BoundedSemaphore(MAX_QUERIES)
        self._inquiry_slots = threading.BoundedSemaphore(MAX_INQUIRIES)

    def configure(self, config: Config) -> None:
        """Takes up a config, and checks its token file."""
        self._config = config
        self._token()  # so that a bad file is logged now, and not at the first request

    def publish(self, assessment: Assessment, activity: Activity, at: float | None = None) -> None:
        """Takes the latest scan, whose age counts from `at` on the monotonic clock, or from now."""
        self._published = _Published(assessment, activity, at or time.monotonic())

    def serves(self, path: str) -> bool:
        """Tells whether the path is one of these routes. Without a token file, none is served."""
        return self._config.cluster.token_file is not None and path in _PARAMETERS

    def answer(self, request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        """Answers a request with JSON, as a WSGI application for the paths that it `serves`."""
        try:
            status, document = HTTPStatus.OK, self._document(request)
        except _HttpError as error:
            status, document = error.status, {"error": str(error)}
        headers = [("Content-Type", "application/json"), ("Cache-Control", "no-store")]
        if status == HTTPStatus.UNAUTHORIZED:
            headers.append(("WWW-Authenticate", "Bearer"))
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers.append(("Allow", "GET"))
        start_response(f"{status.value} {status.phrase}", headers)
        return [json.dumps(document).encode()]

    def _token(self) -> str | None:
        with self._token_log:
            if path := self._config.cluster.token_file:
                return read_token(path)
        return None

    def _admits(self, authorization: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        token = self._token()
        if token is None or scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(given.strip().encode(), token.encode())

    def _document(self, request: dict[str, Any]) -> Mapping[str, object]:
        if not self._admits(request.get("HTTP_AUTHORIZATION", "")):
            raise _HttpError(HTTPStatus.UNAUTHORIZED, "Send the cluster's token as a bearer token.")
        if request["REQUEST_METHOD"] != "GET":
            raise _HttpError(HTTPStatus.METHOD_NOT_ALLOWED, "Only GET is served.")
        path, query = request["PATH_INFO"], dict(parse_qsl(request["QUERY_STRING"]))
        if not set(query).issubset(_PARAMETERS[path]):
            known = ", ".join(_PARAMETERS[path]) or "none"
            raise _HttpError(HTTPStatus.BAD_REQUEST, f"The parameters of {path} are: {known}.")
        if (latest := self._published) is None:
            raise _HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "The agent is starting.")
        if path == "/status":
            return _status(latest, self._config)
        if path == fates.PATH:
            document = self._slowly(_tasks, query, self._inquiry_slots)
        else:
            document = self._slowly(_usage if path == "/usage" else _history, query, self._slots)
        return document | {"node": latest.assessment.snapshot.node}

    def _slowly(
        self, ask: Callable[[Query, Config], Document], query: Query, slots: threading.Semaphore
    ) -> Document:
        """Runs a query, which can take seconds, in a free slot, or else refuses it.

        One that waited for a slot would keep a thread from scrapes.
        """
        if not slots.acquire(blocking=False):
            raise _HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "Other queries are under way.")
        try:
            return ask(query, self._config)
        except AgentError as error:
            raise _HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, str(error)) from None
        finally:
            slots.release()


def _status(latest: _Published, config: Config) -> ServedStatus:
    age = time.monotonic() - latest.at
    # An assessment is kept for as long as the node stays the same, with the time of its start.
    snapshot = replace(latest.assessment.snapshot, taken_at=time.time() - age)
    return {
        **describe(replace(latest.assessment, snapshot=snapshot), latest.activity, config),
        "age_seconds": round(age, 3),
        "interval_seconds": config.verify.interval,
        "replicas": config.gpus.replicas,
        "gate": gate_is_on(snapshot),
        "by_topology": gate_is_on(snapshot) and config.gate.placement == "topology",
    }


def _tasks(query: Query, config: Config) -> Document:
    try:
        return fates.answer(query, config)
    except ValueError as error:
        raise _HttpError(HTTPStatus.BAD_REQUEST, str(error)) from None


def _usage(query: Query, config: Config) -> Document:
    by = query.get("by", "service")
    if by not in get_args(Grouping):
        raise _HttpError(HTTPStatus.BAD_REQUEST, f"`by` is one of {', '.join(get_args(Grouping))}.")
    since = _moment(query, "since")
    return usage_document(read.usage(path_of(config.paths), since, cast(Grouping, by)))


def _history(query: Query, config: Config) -> Document:
    path, since, at = path_of(config.paths), _moment(query, "since"), _moment(query, "at")
    if since is not None and at is not None:
        raise _HttpError(HTTPStatus.BAD_REQUEST, "Give `since` or `at`, not both.")
    gpus = None
    if "gpu" in query:
        known = read.known_gpus(path)
        try:
            gpus = gpus_named(query["gpu"], known)
        except AgentError:  # every node is asked, and a UUID is on only one
            gpus = []
    if at is not None:
        history = read.history(path, at, only_then=True, gpus=gpus)
    else:
        history = read.history(path, time.time() - _DAY if since is None else since, gpus=gpus)
    return history_document(history) | {"knows_gpu": gpus != []}


def _moment(query: Query, name: str) -> float | None:
    """Parses a time. One given as `@` and Unix seconds may lie ahead, as the asker's clock may."""
    if name not in query:
        return None
    if re.fullmatch(r"@[0-9]{1,10}(\.[0-9]+)?", query[name]):
        return float(query[name][1:])
    try:
        return parse_moment(query[name], time.time())
    except ValueError as error:
        raise _HttpError(HTTPStatus.BAD_REQUEST, f"`{name}`: {error}.") from None
