"""Reads and replaces dockerd's config file."""

from pathlib import Path

from agent.host.linux import files
from agent.model.daemon_json import DaemonJson, parse
from agent.util.encoding import read_limited
from agent.util.errors import NoAnswerError

_MAX_BYTES = 2**20


def read(path: Path) -> DaemonJson:
    """Reads and parses daemon.json. A missing file counts as an empty one."""
    return parse(path, _read_bytes(path))


def rejected_path(path: Path) -> Path:
    """Returns the path at which a file that dockerd failed to start with is kept."""
    return path.with_name(f"{path.name}.swarm-gpu-agent.rejected")


def replace(old: DaemonJson, new: DaemonJson, keep_old_at: Path | None) -> None:
    """Writes `new` unless the file has changed since `old`, which is backed up at `keep_old_at`."""
    # After a file was emptied by mistake, the backup may be the last copy of its settings.
    if keep_old_at is not None and not old.settings and keep_old_at.exists():
        keep_old_at = None
    files.replace_edited(old.path, old.raw, new.raw, keep_old_at, blank=b"{}\n")


def changed_at(path: Path) -> float:
    """Returns when the file last changed, or the latest time at which it can have been removed."""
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
