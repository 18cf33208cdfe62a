"""Parses dockerd's config file strictly, and edits it in memory without losing anything."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.model.places import FileLocation
from agent.model.setup import Unparsable
from agent.util import json_edit
from agent.util.encoding import decode_text, parse_json
from agent.util.errors import AgentError

_REPAIR = "Correct it by hand; the agent leaves it untouched, and dockerd will not start with it."
_SLIPS = {
    "/": "JSON has no comments",
    "#": "JSON has no comments",
    "'": "JSON needs double quotes",
    "\u201c": "this is a typographic quote",
    "\u00a0": "this is a non-breaking space",
}


class UnparsableError(AgentError):
    """Reports that daemon.json is not a JSON object. `unparsable` says where and why."""

    def __init__(self, path: Path, problem: str, line: int | None = None) -> None:
        super().__init__(f"{path} is not valid JSON: {problem}.", _REPAIR)
        self.unparsable = Unparsable(FileLocation(str(path), line), problem)


@dataclass(frozen=True)
class DaemonJson:
    """Holds one version of daemon.json as bytes, text and settings. An edit returns a new one."""

    path: Path
    raw: bytes  # empty where there is no file
    text: str
    settings: dict[str, Any]

    @property
    def has_byte_order_mark(self) -> bool:
        """Tells whether the file has a byte order mark, or is otherwise not plain UTF-8."""
        return self.raw != self.text.encode()

    def without(self, keys: Iterable[str]) -> "DaemonJson":
        """Returns the file without these top-level keys, or itself if it has none of them."""
        text = self.text
        for key in keys:
            text = json_edit.remove_key(text, key)
        return self if text == self.text else parse(self.path, text.encode())

    def with_settings(self, changes: dict[str, Any]) -> "DaemonJson":
        """Returns the file with these top-level keys set, or itself if nothing changes.

        A changed file is UTF-8 with no byte order mark, the one form that every dockerd reads.
        """
        changes = {key: value for key, value in changes.items() if self.settings.get(key) != value}
        if not changes:
            return self
        text = self.text
        for key, value in changes.items():
            text = json_edit.set_key(text, key, value)
        return parse(self.path, text.encode())


def parse(path: Path, raw: bytes) -> DaemonJson:
    """Parses the bytes of daemon.json. A blank file has no settings. Raises UnparsableError."""
    try:
        text = decode_text(raw)
        settings = parse_json(text) if text.strip() else {}
    except UnicodeDecodeError as error:
        raise UnparsableError(path, f"it is not UTF-8 (byte {error.start})") from None
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: {_slip(error)}"
        raise UnparsableError(path, problem, error.lineno) from None
    if not isinstance(settings, dict):
        raise UnparsableError(path, "it does not hold a JSON object", 1)
    return DaemonJson(path, raw, text, settings)


def _slip(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if found in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        return "remove the comma before this"
    if found == '"' and error.msg.startswith("Expecting ','"):
        return "a comma is missing before this"
    return _SLIPS.get(found, error.msg)
