"""Defines the local socket on which `status` asks the daemon for a scan.

To connect is to ask, so the daemon reads nothing from a client. It answers with two lines of JSON:
its release at once, and then `{"status": DOCUMENT}`, or `{"declined": WHY}`.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from agent.host.config_source import DEFAULT_PATH
from agent.host.installation import PACKAGE
from agent.host.linux.users import DOCKER_GROUP, give_to_docker_group
from agent.util.durations import format_duration
from agent.util.errors import AgentError

if TYPE_CHECKING:
    from agent.status.records import Status

# Not under paths.run: a client may be unable to read the config, or to enter that folder.
_FOLDER = Path("/run")
_GREETING_TIMEOUT = 1.0
SCAN_TIMEOUT = 5.0
_MAX_BYTES = 32 * 2**20


class DeclinedError(Exception):
    """Says why a daemon that is there gives no document. The message completes "The daemon ..."."""


def path_for(config_file: Path | None) -> Path:
    """Returns a config file's own socket path, so that only a daemon with that config is asked."""
    if config_file is None or config_file == DEFAULT_PATH:
        return _FOLDER / "swarm-gpu-agent.sock"
    import hashlib  # slow to import, and most nodes have the default config

    digest = hashlib.sha256(os.fsencode(config_file)).hexdigest()[:12]
    return _FOLDER / f"swarm-gpu-agent-{digest}.sock"


def database_link_for(config_file: Path | None) -> Path:
    """Returns the path of the link, beside the socket, that leads to a daemon's usage database."""
    return path_for(config_file).with_suffix(".db")


def release() -> str:
    """Returns a mark that tells this code from any other.

    It differs even for code of the same version, or installed in this one's place.
    """
    changed_at = 0
    for folder, subfolders, names in os.walk(PACKAGE):  # `rglob` takes three times as long
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for name in names:
            if name.endswith(".py"):
                changed_at = max(changed_at, os.stat(f"{folder}/{name}").st_mtime_ns)
    return f"{PACKAGE} {changed_at}"


def encode(message: object) -> bytes:
    """Returns a message as one line of JSON, as the socket carries it."""
    return json.dumps(message).encode() + b"\n"


@contextlib.contextmanager
def listening(path: Path, fix: str) -> Iterator[socket.socket]:
    """Listens at `path` for the length of the block, and then removes the socket.

    It admits root and the docker group, whose members can already see every container. If it
    cannot listen, it raises AgentError with `fix`.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.unlink(missing_ok=True)  # left by a crash
            listener.bind(str(path))
            path.chmod(0o660)
            give_to_docker_group(path)
            listener.listen()  # only now, so that nobody gets in under the umask's mode
        except OSError as error:
            raise AgentError(f"Cannot listen on {path}: {error.strerror}.", fix) from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def linking_database(config_file: Path | None, database: Path) -> Iterator[None]:
    """Shows the docker group, which may not read the config, where the usage database is."""
    link = database_link_for(config_file)
    try:
        link.unlink(missing_ok=True)
        link.symlink_to(database)
    except OSError as error:
        fix = "Until the agent is restarted, run `usage` and `history` as root."
        raise AgentError(f"Cannot make {link}: {error.strerror}.", fix) from None
    try:
        yield
    finally:
        link.unlink(missing_ok=True)


class Question:
    """Asks at once, so that the caller can do other work while the daemon scans."""

    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_GREETING_TIMEOUT)
        self._failure: OSError | None = None
        try:
            self._socket.connect(str(path))
        except OSError as error:
            self._failure = error

    def answer(self) -> Status | None:
        """Waits for the `status` document. Returns None if no daemon runs. Raises DeclinedError."""
        with self._socket, self._socket.makefile("rb") as lines:
            if isinstance(self._failure, FileNotFoundError | ConnectionRefusedError):
                return None
            if isinstance(self._failure, PermissionError):
                raise DeclinedError(f"answers only root and the {DOCKER_GROUP} group")
            if self._failure is not None:
                raise DeclinedError("takes no more questions")
            if self._read(lines, _GREETING_TIMEOUT) != release():
                raise DeclinedError("is of another release")
            reply = self._read(lines, SCAN_TIMEOUT + _GREETING_TIMEOUT)
        if "declined" in reply:
            raise DeclinedError(reply["declined"])
        status: Status = reply["status"]
        return status

    def _read(self, lines: BinaryIO, timeout: float) -> Any:
        self._socket.settimeout(timeout)
        try:
            return json.loads(lines.readline(_MAX_BYTES))
        except TimeoutError:
            raise DeclinedError(f"did not answer within {format_duration(timeout)}") from None
        except (OSError, ValueError):
            raise DeclinedError("hung up") from None
