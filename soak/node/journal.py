"""The agent's log, timed by when the harness read it, as the agent's own clock gets stepped."""

import json
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple


class Entry(NamedTuple):
    at: float
    fields: dict[str, Any]

    @property
    def event(self) -> str:
        return self.fields["event"]


class Journal:
    def __init__(self, path: Path) -> None:
        self.entries: list[Entry] = []
        self._open: dict[str, Entry] = {}
        self._opened: set[tuple[str, str]] = set()
        self._told: set[tuple[str, str]] = set()
        self._file = path.open("rb")
        self._partial = b""
        self._lock = threading.Lock()

    def catch_up(self) -> None:
        with self._lock:
            *lines, self._partial = (self._partial + self._file.read()).split(b"\n")
            for line in lines:
                self._add(Entry(time.monotonic(), _fields(line)))

    def close(self) -> None:
        self._file.close()

    def open_findings(self) -> dict[str, Entry]:
        """By key."""
        with self._lock:
            return dict(self._open)

    def has_opened(self, code: str, container: str) -> bool:
        return (code, container) in self._opened

    def has_told(self, event: str, container: str) -> bool:
        return (event, container) in self._told

    def since(self, moment: float, event: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.at >= moment and entry.event == event]

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._told.add((entry.event, entry.fields.get("container", "")))
        if entry.event == "ready":
            self._open.clear()
        elif entry.event == "finding_opened":
            self._open[entry.fields["key"]] = entry
            self._opened.add((entry.fields["code"], entry.fields["container"]))
        elif entry.event == "finding_resolved":
            self._open.pop(entry.fields["key"], None)


def _fields(line: bytes) -> dict[str, Any]:
    try:
        return json.loads(line)
    except ValueError:
        return {"event": "not_json", "message": line.decode(errors="replace")}
