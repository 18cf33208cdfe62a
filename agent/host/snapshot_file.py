"""Saves and loads a snapshot as a file, so that a bug report can be judged again elsewhere."""

import json
from pathlib import Path
from typing import Any

import msgspec

from agent.config.schema import Config
from agent.config.sections import build, settings_of
from agent.model.snapshot import Snapshot
from agent.model.stored import Ledger, Pause
from agent.util.encoding import decode_text, parse_json, read_limited
from agent.util.errors import NoAnswerError

_SCHEMA = 1
_MAX_BYTES = 8 * 2**20
_LAST_TIME = 10**11
_MANAGED_BY = "keeper"  # what the file calls that field
# Receivers hold credentials, and none of these bears on a verdict.
_PRIVATE_SECTIONS = {"alerts", "metrics", "docker", "nvml"}


def dumps(snapshot: Snapshot, config: Config) -> str:
    """Returns a snapshot as JSON, with the non-default settings outside the private sections."""
    fields = msgspec.to_builtins(snapshot)
    _rename(fields, "managed_by", _MANAGED_BY)
    settings = {k: v for k, v in settings_of(config).items() if k not in _PRIVATE_SECTIONS}
    return json.dumps({"schema": _SCHEMA, "config": settings, **fields}, indent=2)


def read(path: Path) -> tuple[Snapshot, Config | None]:
    """Returns a file's snapshot, and the config that its node had if the file includes that."""
    fix = "Make one with `swarm-gpu-agent snapshot > FILE`."
    try:
        document = parse_json(decode_text(read_limited(path, _MAX_BYTES)))
        if document["schema"] != _SCHEMA:
            cause = (
                f"{path} has schema {document['schema']!r:.20}, and this release reads {_SCHEMA}."
            )
            raise NoAnswerError(cause, "Upgrade the agent.")
        _rename(document, _MANAGED_BY, "managed_by")
        snapshot = msgspec.convert(document, Snapshot, strict=False)
        _check_times(snapshot)
    except OSError as error:
        raise NoAnswerError(f"Cannot read {path}: {error.strerror}.", fix) from None
    except (ValueError, KeyError, TypeError):
        raise NoAnswerError(f"{path} is not a whole snapshot.", fix) from None
    try:
        return snapshot, build(Config, document["config"]) if "config" in document else None
    except ValueError:
        cause = f"{path} holds a config that this release does not know."
        raise NoAnswerError(cause, "Upgrade the agent.") from None


def _rename(document: dict[str, Any], old: str, new: str) -> None:
    for part in map(document.get, ("dockerd", "toolkit")):
        if isinstance(part, dict) and old in part:
            part[new] = part.pop(old)


def _check_times(snapshot: Snapshot) -> None:
    pause, ledger = snapshot.pause or Pause(), snapshot.ledger or Ledger()
    times = (snapshot.taken_at, pause.since, pause.until, *(action.at for action in ledger.actions))
    if not all(0 <= (time or 0) < _LAST_TIME for time in times):
        raise ValueError("a time is out of range")
