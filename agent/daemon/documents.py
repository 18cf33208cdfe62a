"""Builds the answer of each route, once `routes.py` has admitted the request."""

import contextlib
import json
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple, cast, get_args

from agent.advertise import cordon as cordons
from agent.cluster import client, fates, lessors, owners
from agent.config.schema import Config
from agent.doctor.document import diagnosis_document
from agent.doctor.rules.examine import examine
from agent.host import installation
from agent.host.machine import this_machine
from agent.jobs import clearance
from agent.model.activity import Activity
from agent.model.assessment import Assessment
from agent.model.documents import SCHEMA, Document
from agent.model.snapshot import Snapshot
from agent.observe.setup_watch import SetupWatch
from agent.setup.runtime import gate_is_on
from agent.status.describe import describe
from agent.status.records import ServedStatus
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.documents import history_document, usage_document
from agent.usage.records import Grouping
from agent.usage.rules.gpu_names import gpus_named
from agent.usage.rules.moments import parse_moment, start_of_history
from agent.util.errors import AgentError

Query = Mapping[str, str]

_USAGE_PAGE_BYTES = 2**20
_HISTORY_BYTES = client.MAX_BYTES - 2**17  # with room for the keys that are added


class Published(NamedTuple):
    """Holds the loop's latest judgement of the node."""

    assessment: Assessment
    activity: Activity
    at: float  # by the monotonic clock


class HttpError(Exception):
    """Ends a request with a status code, and a cause for the client."""

    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def status(latest: Published, config: Config) -> ServedStatus:
    """Returns the document of `status --json`, with its age and what else other nodes need."""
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
        "version": installation.version(),
    }


def doctor(snapshot: Snapshot, config: Config) -> Document:
    """Returns the document of `doctor --json`, with the release, the gate and the toolkit.

    The files are read afresh. NVML is not, since the agent may be paused.
    """
    with contextlib.closing(this_machine(config)) as machine:
        setup = SetupWatch(machine, config)
        setup.read(config, snapshot.engine)
        setup.consult(config)
    configured = setup.config.resources if setup.config else None
    fresh = replace(snapshot, dockerd=setup.dockerd, toolkit=setup.toolkit, configured=configured)
    return diagnosis_document(examine(fresh, config)) | {
        "version": installation.version(),
        "gate": gate_is_on(snapshot),
        "toolkit": setup.toolkit.version if setup.toolkit else None,
    }


def cordon(query: Query, config: Config) -> Document:
    """Cordons a GPU, and returns the lines that the node's own command would print."""
    gpu, reason, by = (query.get(name, "") for name in ("gpu", "reason", "by"))
    return {"schema": SCHEMA, "lines": cordons.cordon(config, gpu, reason, by)}


def uncordon(query: Query, config: Config) -> Document:
    """Lifts a GPU's cordons, and returns the lines that the node's own command would print."""
    return {"schema": SCHEMA, "lines": cordons.uncordon(config, query.get("gpu", ""))}


def tasks(query: Query, config: Config) -> Document:
    """Returns what Swarm would do if each of a node's tasks failed now."""
    try:
        return fates.answer(query, config, clearance.refine)
    except ValueError as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, str(error)) from None


def task_owners(query: Query, config: Config) -> Document:
    """Returns the owner that the service of each of a node's tasks names."""
    try:
        return owners.answer(query, config)
    except ValueError as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, str(error)) from None


def lessor(query: Query, config: Config) -> Document:
    """Notes that the node which asks has GPUs, though it offers Swarm none."""
    lessors.remember(query["node"], config.paths)
    return {"schema": SCHEMA}


def usage(query: Query, config: Config) -> Document:
    """Returns the document of `usage --json`, or a page of it if there are very many names."""
    by = query.get("by", "service")
    if by not in get_args(Grouping):
        raise HttpError(HTTPStatus.BAD_REQUEST, f"`by` is one of {', '.join(get_args(Grouping))}.")
    since, until = _period(query)
    found = read.usage(
        path_of(config.paths),
        since,
        cast(Grouping, by),
        until=until,
        first=query.get("from", ""),
        max_bytes=_USAGE_PAGE_BYTES,
    )
    return usage_document(found) | {"lessors": lessors.known(config.paths)}


def history(query: Query, config: Config) -> Document:
    """Returns the document of `history --json`, and whether this node knows the GPU."""
    path, (since, until), at = path_of(config.paths), _period(query), _moment(query, "at")
    if at is not None and (since, until) != (None, None):
        raise HttpError(HTTPStatus.BAD_REQUEST, "Give a period or `at`, not both.")
    gpus = None
    if "gpu" in query:
        known = read.known_gpus(path)
        try:
            gpus = gpus_named(query["gpu"], known)
        except AgentError:  # every node is asked, and a UUID is on only one
            gpus = []
    start = start_of_history(since, until, time.time()) if at is None else at
    limit = read.MAX_ROWS
    while True:
        found = read.history(
            path, start, until=until, only_then=at is not None, gpus=gpus, limit=limit
        )
        document = history_document(found)
        if limit == 0 or _json_bytes(document) <= _HISTORY_BYTES:
            return document | {"knows_gpu": gpus != [], "lessors": lessors.known(config.paths)}
        limit //= 2  # names and messages are long; `truncated` tells of it


def _json_bytes(history: Document) -> int:
    return sum(len(json.dumps(row)) + len(", ") for row in (*history["holds"], *history["events"]))


def _period(query: Query) -> tuple[float | None, float | None]:
    since, until = _moment(query, "since"), _moment(query, "until")
    if since is not None and until is not None and until <= since:
        raise HttpError(HTTPStatus.BAD_REQUEST, "`until` must be later than `since`.")
    return since, until


def _moment(query: Query, name: str) -> float | None:
    """Parses a time. One given as `@` and Unix seconds may lie ahead, as the asker's clock may."""
    if name not in query:
        return None
    if re.fullmatch(r"@[0-9]{1,10}(\.[0-9]+)?", query[name]):
        return float(query[name][1:])
    try:
        return parse_moment(query[name], time.time(), may_lie_ahead=name == "until")
    except ValueError as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, f"`{name}`: {error}.") from None
