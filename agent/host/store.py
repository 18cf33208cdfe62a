"""Records kept on disk as versioned JSON."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from agent.encoding import parse_json, read_limited
from agent.errors import NoAnswerError
from agent.host import files

T = TypeVar("T")
_MAX_BYTES = 16 * 2**20


class Store(Generic[T]):
    """One record in one file, shared safely between the daemon and the commands."""

    def __init__(self, path: Path, empty: T, version: int = 1) -> None:
        self.path = path
        self._empty = empty
        self._version = version
        self._cached: tuple[files.Stamp, T] | None = None

    @cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(type(self._empty))

    def read(self) -> T:
        """Only a missing file is an empty record. One that cannot be read is an error."""
        stamp = files.stamp(self.path)
        if self._cached is None or self._cached[0] != stamp:
            self._cached = stamp, self._load()
        return self._cached[1]

    def update(self, change: Callable[[T], T]) -> T:
        with files.locked(self.path.parent):
            old = self._load()
            new = change(old)
            if new != old:
                document = {"version": self._version, **self._adapter.dump_python(new, mode="json")}
                files.write_atomically(self.path, json.dumps(document, indent=1).encode())
        self._cached = None
        return new

    def _load(self) -> T:
        try:
            document = parse_json(read_limited(self.path, _MAX_BYTES).decode())
            version = document["version"]
            if version == self._version:
                return self._adapter.validate_python(document)
            problem = f"it has format {version!r}, and this release reads {self._version}"
        except FileNotFoundError:
            return self._empty
        except OSError as error:
            problem = str(error.strerror)
        except (ValueError, KeyError, TypeError):
            problem = "it is damaged"
        raise NoAnswerError(
            f"Cannot read {self.path}: {problem}.",
            "Restore the file, or move it away to start afresh.",
        )
