"""Keeps records on disk as versioned JSON."""

import contextlib
import json
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from agent.host.linux import files
from agent.util.encoding import parse_json, read_limited
from agent.util.errors import AgentError, NoAnswerError

T = TypeVar("T")
_VERSION = 1
_MAX_BYTES = 16 * 2**20


class Store(Generic[T]):
    """Keeps one record in one file, shared safely between the daemon and the commands.

    While that file cannot be written, the record goes to `spare`, which then stands in for it.
    """

    def __init__(
        self, path: Path, empty: T, *, private: bool = False, spare: Path | None = None
    ) -> None:
        self.path = path
        self._empty = empty
        self._mode = 0o600 if private else 0o644
        self._spare = spare
        self._cached: tuple[files.Stamp, T] | None = None

    @property
    def is_unsaved(self) -> bool:
        """Tells whether the record is only in the spare file."""
        return self._spare is not None and files.stamp(self._spare) is not None

    def unsaved_notes(self) -> list[str]:
        """Returns a note for the operator if a reboot would undo the last change."""
        if not self.is_unsaved:
            return []
        return [
            f"note: Cannot write {self.path}, so this holds only until a reboot. Make room on its "
            "disk; the daemon then saves it, or you can run this again."
        ]

    def read(self) -> T:
        """Returns the record, which is parsed again only when its file has changed.

        Only a missing file is an empty record. One that cannot be read raises NoAnswerError.
        """
        stamp = files.stamp(self._current)
        if self._cached is None or self._cached[0] != stamp:
            self._cached = stamp, self._load()
        return self._cached[1]

    def update(self, change: Callable[[T], T]) -> T:
        """Applies `change` to the record under a lock, saves the result, and returns it."""
        with files.locked((self._spare or self.path).parent):
            old = self._load()
            new = change(old)
            if new != old or self.is_unsaved:
                self._write(new)
        return new

    def overwrite(self, record: T) -> None:
        """Stores a record in the place of any other, even one that is damaged."""
        with contextlib.suppress(NoAnswerError):
            if self.read() == record:
                return
        with files.locked((self._spare or self.path).parent):
            self._write(record)

    def correct_mode(self) -> None:
        """Gives a file that is already there the mode of a new one."""
        try:
            if self.path.exists() and stat.S_IMODE(self.path.stat().st_mode) != self._mode:
                self.path.chmod(self._mode)
        except OSError as error:
            raise files.write_error(self.path, error) from None

    @property
    def _current(self) -> Path:
        return self._spare if self._spare and self.is_unsaved else self.path

    def _write(self, record: T) -> None:
        document = {"version": _VERSION, **msgspec.to_builtins(record)}
        data, self._cached = json.dumps(document, indent=1).encode(), None
        with contextlib.suppress(OSError):  # the write gives the reason
            self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            files.write_atomically(self.path, data, self._mode)
        except AgentError:
            if self._spare is None:
                raise
            files.write_atomically(self._spare, data, self._mode)
        else:
            if self._spare is not None:
                self._spare.unlink(missing_ok=True)

    def _load(self) -> T:
        path = self._current
        try:
            document = parse_json(read_limited(path, _MAX_BYTES).decode())
            version = document["version"]
            if version == _VERSION:
                return msgspec.convert(document, type(self._empty), strict=False)
            problem = f"it has format {version!r}, and this release reads {_VERSION}"
        except FileNotFoundError:
            return self._empty if path == self.path else self._load()  # it has just been saved
        except OSError as error:
            problem = str(error.strerror)
        except (ValueError, KeyError, TypeError):
            problem = "it is damaged"
        raise NoAnswerError(
            f"Cannot read {path}: {problem}.",
            "Restore the file, or move it away to start afresh.",
        )
