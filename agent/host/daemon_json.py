"""dockerd's config file: reading it strictly, and replacing it without losing anything."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from agent.encoding import decode_text
from agent.errors import AgentError, NoAnswerError
from agent.host import files, json_edit

_REPAIR = "Correct it by hand; the agent leaves it untouched, and dockerd will not start with it."
_SLIPS = {
    "/": "JSON has no comments",
    "#": "JSON has no comments",
    "'": "JSON needs double quotes",
    "\u201c": "this is a typographic quote",
    "\u00a0": "this is a non-breaking space",
}


@dataclass(frozen=True)
class DaemonJson:
    path: Path
    raw: bytes  # empty where there is no file
    text: str
    settings: dict[str, Any]

    @property
    def has_byte_order_mark(self) -> bool:
        return self.raw != self.text.encode()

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
    def refuse_constant(word: str) -> NoReturn:
        raise json.JSONDecodeError(f"{word} is not JSON", text, text.find(word))

    try:
        text = decode_text(raw)
        settings = json.loads(text, parse_constant=refuse_constant) if text.strip() else {}
    except UnicodeDecodeError as error:
        raise AgentError(f"{path} is not UTF-8 (byte {error.start}).", _REPAIR) from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise AgentError(f"{path} is not valid JSON: {place}: {_slip(error)}.", _REPAIR) from None
    if not isinstance(settings, dict):
        raise AgentError(f"{path} does not hold a JSON object.", _REPAIR)
    return DaemonJson(path, raw, text, settings)


def _slip(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if found in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        return "remove the comma before this"
    return _SLIPS.get(found, error.msg)


def backup_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.swarm-gpu-agent.bak")


def rejected_path(path: Path) -> Path:
    """Where a file that dockerd failed to start with is kept."""
    return path.with_name(f"{path.name}.swarm-gpu-agent.rejected")


def replace(old: DaemonJson, new: DaemonJson, keep_old_at: Path | None) -> None:
    target = old.path.resolve()  # through a symlink, so that it stays one

    def check_untouched() -> None:
        # Other tools take no lock, and `tee` empties the file long before it fills it.
        if files.is_open_for_writing(target) or _read_bytes(target) != old.raw:
            raise AgentError(f"Another program is changing {old.path}.", "Try again after it.")

    with files.locked(target.parent):
        check_untouched()
        # After a file was emptied by mistake, the backup may be the last copy of its settings.
        if keep_old_at is not None and (old.settings or not keep_old_at.exists()):
            files.write_atomically(keep_old_at, old.raw or b"{}\n", like=target)
        files.write_atomically(target, new.raw, like=target, last_check=check_untouched)


def changed_at(path: Path) -> float:
    """For a missing file, the latest time at which it can have been removed."""
    existing = next(each for each in (path, *path.parents) if each.exists())
    return existing.stat().st_mtime if existing in (path, path.parent) else 0.0


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        fix = "Run it with sudo." if isinstance(error, PermissionError) else "Check the path."
        raise NoAnswerError(f"Cannot read {path}: {error.strerror}.", fix) from None
