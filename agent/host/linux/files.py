"""Writes files atomically, and takes locks with a deadline."""

import contextlib
import errno
import fcntl
import os
import signal
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tenacity

from agent.host.linux import managed_files
from agent.model.setup import how_to_edit
from agent.util.errors import AgentError

Stamp = tuple[int, int, int] | None

_LOCK = ".swarm-gpu-agent.lock"
_RESERVE, _RESERVE_BYTES = ".reserve", 256 * 2**10


def stamp(path: Path) -> Stamp:
    """Returns a value that changes whenever the file does, or None if it cannot be seen."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def write_atomically(
    path: Path,
    data: bytes,
    mode: int = 0o644,
    like: Path | None = None,
    last_check: Callable[[], None] = lambda: None,
) -> None:
    """Replaces the file whole or not at all. `like` lends its mode, owner, ACL and label."""
    reserve = path.with_name(_RESERVE)
    try:
        try:
            _replace(path, data, mode, like, last_check)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not reserve.exists():
                raise
            os.truncate(reserve, 0)
            _replace(path, data, mode, like, last_check)
            keep_room(path.parent)
    except OSError as error:
        raise write_error(path, error) from None


def _replace(
    path: Path, data: bytes, mode: int, like: Path | None, last_check: Callable[[], None]
) -> None:
    # A fixed name, so that crashes leave one stray file at most. Writers hold a lock.
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if like is not None and like.exists():
                _copy_attributes(like, draft)
            else:
                draft.chmod(mode)
            os.fsync(file.fileno())
        last_check()
        draft.replace(path)
        with _opened(path.parent) as folder:
            os.fsync(folder)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def make_open_folders(path: Path) -> None:
    """Makes the folders that a file needs, open to all whatever the umask. Raises OSError."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)


def write_for_everyone(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Replaces a file atomically, and opens any folder that it makes to all, whatever the umask."""
    try:
        make_open_folders(path)
    except OSError as error:
        raise write_error(path, error) from None
    with locked(path.parent):
        write_atomically(path, data, mode)


def remove(path: Path) -> None:
    """Removes a file, unless it is gone already."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise write_error(path, error) from None


def keep_room(folder: Path) -> None:
    """Sets room aside, as much as there is, for writes to this folder once its disk is full."""
    with contextlib.suppress(OSError), (folder / _RESERVE).open("ab", buffering=0) as file:
        file.write(bytes(max(0, _RESERVE_BYTES - file.tell())))


def may_hold_program(path: Path) -> bool:
    """Tells whether a path's file system is writable, and lets programs run. A doubt is a yes."""
    with contextlib.suppress(OSError, AttributeError):  # macOS lacks ST_NOEXEC, for the demo
        folder = next(each for each in path.parents if each.exists())
        return not os.statvfs(folder).f_flag & (os.ST_RDONLY | os.ST_NOEXEC)
    return True


def backup_path(path: Path) -> Path:
    """Returns the path, beside a file, at which the agent keeps its backup."""
    return path.with_name(f"{path.name}.swarm-gpu-agent.bak")


def replace_edited(
    path: Path, old: bytes, new: bytes, backup: Path | None, blank: bytes = b""
) -> None:
    """Replaces a file that other tools write too. `blank` is the backup of one that is empty."""
    target = path.resolve()  # through a symlink, so that it stays one

    def check_untouched() -> None:
        # Other tools take no lock, and `tee` empties the file long before it fills it.
        if is_open_for_writing(target) or (target.read_bytes() if target.exists() else b"") != old:
            raise AgentError(f"Another program is changing {path}.", "Try again after it.")

    if lock := managed_files.kernel_lock_on(target):
        raise AgentError(f"Cannot write {path}.", how_to_edit(str(target), lock))
    with locked(target.parent):
        try:
            check_untouched()
        except OSError as error:
            raise write_error(path, error) from None
        if backup is not None and (old or blank):
            write_atomically(backup, old or blank, like=target)
        write_atomically(target, new, like=target, last_check=check_untouched)


def is_open_for_writing(path: Path) -> bool:
    """Tells whether any process has the file open for writing.

    The kernel refuses a read lease on such a file. The answer is False where it cannot be asked.
    """
    try:
        with path.open("rb") as file:
            # Should the lease be broken in its brief life, the default signal would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except (OSError, AttributeError) as error:
        return isinstance(error, BlockingIOError)
    return False


def write_error(path: Path, error: OSError) -> AgentError:
    """Turns a failed write into an AgentError that says what to do."""
    denied = isinstance(error, PermissionError) and os.geteuid() != 0
    fix = "Run as root." if denied else "Check that its file system is writable and not full."
    return AgentError(f"Cannot write {path}: {error.strerror}.", fix)


@contextlib.contextmanager
def locked(folder: Path, timeout: float = 10.0) -> Iterator[None]:
    """Keeps the agent's other processes and threads from writing in this folder.

    Anyone who can open a file can hold its lock, so it is a private one, and gone afterwards.
    """
    path, deadline = folder / _LOCK, time.monotonic() + timeout
    while True:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600))  # noqa: SIM115
        except OSError as error:
            raise write_error(folder, error) from None
        with lock:
            if not acquire(lock.fileno(), fcntl.LOCK_EX, deadline - time.monotonic()):
                cause = f"Another process holds the lock on {folder}."
                raise AgentError(cause, "Try again shortly.")
            if os.fstat(lock.fileno()).st_nlink:  # or its last holder has removed this file
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        path.unlink()
                return


def acquire(descriptor: int, operation: int, timeout: float) -> bool:
    """Tries for a `flock` for up to `timeout` seconds, and tells whether it got it."""
    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(BlockingIOError),
        stop=tenacity.stop_after_delay(timeout),
        wait=tenacity.wait_fixed(0.02),
    )
    try:
        attempts(fcntl.flock, descriptor, operation | fcntl.LOCK_NB)
    except tenacity.RetryError:
        return False
    return True


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _copy_attributes(source: Path, target: Path) -> None:
    status = source.stat()
    os.chown(target, status.st_uid, status.st_gid)
    target.chmod(stat.S_IMODE(status.st_mode))
    # Not every file system has extended attributes, nor does macOS's Python, for the demo.
    with contextlib.suppress(OSError, AttributeError):
        for name in os.listxattr(source):
            os.setxattr(target, name, os.getxattr(source, name))
