"""Shares one reading of the swarm among all viewers, and reads nothing while nobody looks."""

import gzip
import hashlib
import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from agent.model.documents import Document
from agent.util.errors import AgentError

Read = Callable[[], Mapping[str, Document]]  # gives its documents by name
_REST_AFTER_FAILURE = 5.0


@dataclass(frozen=True)
class Packed:
    """Holds a body that is compressed once, however many viewers get it."""

    gzipped: bytes
    tag: str

    @classmethod
    def of(cls, body: bytes) -> "Packed":
        """Compresses the body, and gives it an ETag."""
        return cls(gzip.compress(body, 5), f'W/"{hashlib.sha256(body).hexdigest()[:16]}"')


@dataclass(frozen=True)
class Latest:
    """Holds the last good reading, and what has happened since."""

    documents: Mapping[str, Packed] = field(default_factory=dict)
    began: float | None = None  # of that reading; None until there is one
    problem: str = ""  # why the last try failed
    is_reading: bool = False


class SharedReading:
    """Reads on a thread of its own, so that no viewer waits for a slow swarm."""

    def __init__(self, read: Read, rest: float, clock: Callable[[], float]) -> None:
        """Takes `rest`, the least number of seconds between two good readings."""
        self._read = read
        self._rest = rest
        self._clock = clock
        self._lock = threading.Lock()
        self._latest = Latest()
        self._due = clock()

    def look(self) -> Latest:
        """Returns what is known at once, and starts the next reading if that is due."""
        with self._lock:
            if not self._latest.is_reading and self._clock() >= self._due:
                threading.Thread(target=self._renew, name="reading", daemon=True).start()
                self._latest = replace(self._latest, is_reading=True)
            return self._latest

    def _renew(self) -> None:
        began = self._clock()
        documents, problem = self._try()
        ended = self._clock()
        with self._lock:
            if problem:
                self._latest = replace(self._latest, problem=problem, is_reading=False)
            else:
                self._latest = Latest(documents, began)
            # A swarm that is slow to answer is left alone for at least half of the time.
            self._due = ended + max(_REST_AFTER_FAILURE if problem else self._rest, ended - began)

    def _try(self) -> tuple[dict[str, Packed], str]:
        try:
            return {name: _pack(document) for name, document in self._read().items()}, ""
        except AgentError as error:
            return {}, str(error)
        except Exception as error:  # noqa: BLE001 - or the page would wait for this one for ever
            return {}, f"The board itself failed ({type(error).__name__}). Please report this."


def _pack(document: Document) -> Packed:
    return Packed.of(json.dumps(document, separators=(",", ":"), allow_nan=False).encode())
