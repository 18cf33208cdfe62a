"""Writes a job's record into its service's labels, and reads it back."""

import functools
import hashlib
import json
from typing import Any

import msgspec

from agent.jobs.records import Record
from agent.util.encoding import parse_json

JOB = "swarm-gpu-agent.job"
OPEN = "swarm-gpu-agent.job-open"  # so that the line can be listed without the ended jobs
_VERSION = 1
_MAX_LENGTH = 2**18


class DamagedError(ValueError):
    """Reports a label that this release did not write for this service."""


def dump(record: Record, name: str) -> str:
    """Returns the label for the service of that name."""
    job = msgspec.to_builtins(record)
    return _compact({"version": _VERSION, "job": job, "check": _checksum(job, name)})


@functools.lru_cache(maxsize=4096)  # the leader reads the same line again and again
def load(text: str, name: str) -> Record:
    """Returns the record in a service's label. Raises DamagedError."""
    try:
        document = parse_json(text[:_MAX_LENGTH])
        version, job = document["version"], document["job"]
        if version == _VERSION and document["check"] == _checksum(job, name):
            return msgspec.convert(job, Record)
    except (ValueError, KeyError, TypeError):
        raise DamagedError(f"Its label {JOB} is damaged.") from None
    if version != _VERSION:
        raise DamagedError(f"Its label {JOB} is of a format that this release does not read.")
    raise DamagedError(f"Its label {JOB} was edited, or copied from another service.")


def _checksum(job: Any, name: str) -> str:
    """Ties a record to its service. It shows a slip, and is no defence against Docker's users."""
    return hashlib.sha256(_compact([name, job]).encode()).hexdigest()[:12]


def _compact(document: Any) -> str:
    return json.dumps(document, separators=(",", ":"), sort_keys=True)
