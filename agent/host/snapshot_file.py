"""A snapshot as a file, so that a bug report can be judged again elsewhere."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from agent.encoding import decode_text
from agent.errors import NoAnswerError
from agent.model import Snapshot

_SCHEMA = 1


def dumps(snapshot: Snapshot) -> str:
    fields = TypeAdapter(Snapshot).dump_python(snapshot, mode="json")
    return json.dumps({"schema": _SCHEMA, **fields}, indent=2)


def read(path: Path) -> Snapshot:
    fix = "Make one with `swarm-gpu-agent snapshot > FILE`."
    try:
        document = json.loads(decode_text(path.read_bytes()))
        if document["schema"] != _SCHEMA:
            cause = f"{path} has schema {document['schema']!r}, and this release reads {_SCHEMA}."
            raise NoAnswerError(cause, "Upgrade the agent.")
        return TypeAdapter(Snapshot).validate_python(document)
    except OSError as error:
        raise NoAnswerError(f"Cannot read {path}: {error.strerror}.", fix) from None
    except (ValueError, KeyError, TypeError):
        raise NoAnswerError(f"{path} is not a whole snapshot.", fix) from None
