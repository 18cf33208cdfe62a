"""dockerd's config file: reading it strictly, and replacing it without losing anything."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.encoding import decode_text, parse_json, read_limited
from agent.errors import AgentError, NoAnswerError
from agent.host import files, json_edit
from agent.model.setup import Place, Unparsable

_MAX_BYTES = 2**20
_REPAIR = "Correct it by hand; the agent leaves it untouched, and dockerd will not start with it."
_SLIPS = {
    "/": "JSON has no comments",
    "#": "JSON has no comments",
    "'": "JSON needs double quotes",
    "\u201c": "this is a typographic quote",
    "\u00a0": "this is a non-breaking space",
}


class UnparsableError(AgentError):
    def __init__(self, path: Path, problem: str, line: int | None = None) -> None:
        super().__init__(f"{path} is not valid JSON: {problem}.", _REPAIR)
        self.unparsable = Unparsable(Place(str(path), line), problem)


@dataclass(frozen=True)
class DaemonJson:
    path: Path
    raw: bytes  # empty where there is no file
    text: str
    settings: dict[str, Any]

    @property
    def has_byte_order_mark(self) -> bool:
        return self.raw != self.text.encode()

    def without(self, keys: Iterable[str]) -> "DaemonJson":
        text = self.text
        for key in keys:
            text = json_edit.remove_key(text, key)
        return self if text == self.text else parse(self.path, text.encode())

    def with_settings(self, changes: dict[str, Any]) -> "DaemonJson":
        """The result is UTF-8 with no byte order mark, the one form that every dockerd reads."""
        changes = {key: value for key, value in changes.items() if self.settings.get(key) != value}
        if not changes:
            return self
        text = self.text
        for key, value in changes.items():
            text = json_edit.set_key(text, key, value)
        return parse(self.path, text.encode())


def read(path: Path) -> DaemonJson:
    return parse(path, _read_bytes(path))


def parse(path: Path, raw: bytes) -> DaemonJson:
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


def rejected_path(path: Path) -> Path:
    """Where a file that dockerd failed to start with is kept."""
    return path.with_name(f"{path.name}.swarm-gpu-agent.rejected")


def replace(old: DaemonJson, new: DaemonJson, keep_old_at: Path | None) -> None:
    # After a file was emptied by mistake, the backup may be the last copy of its settings.
    if keep_old_at is not None and not old.settings and keep_old_at.exists():
        keep_old_at = None
    files.replace_edited(old.path, old.raw, new.raw, keep_old_at, blank=b"{}\n")


def changed_at(path: Path) -> float:
    """For a missing file, the latest time at which it can have been removed."""
    existing = next(each for each in (path, *path.parents) if each.exists())
    return existing.stat().st_mtime if existing in (path, path.parent) else 0.0


def _read_bytes(path: Path) -> bytes:
    try:
        return read_limited(path, _MAX_BYTES)
    except FileNotFoundError:
        return b""
    except OSError as error:
        fix = "Run it with sudo." if isinstance(error, PermissionError) else "Check the path."
        raise NoAnswerError(f"Cannot read {path}: {error.strerror}.", fix) from None
