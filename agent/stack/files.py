"""Reads a stack's files, and the env files that they name."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from agent.stack.records import Line, SourceFile, UnreadableError
from agent.util.encoding import decode_text, read_limited, read_stream

STDIN = "-"
MAX_BYTES = 2**20
MAX_ENV_BYTES = 4 * 2**20  # of all env files, each counted as often as it is named


def read_stack_files(names: Sequence[str]) -> list[SourceFile]:
    """Reads the named files, where `-` is standard input.

    Raises UnreadableError if one cannot be read.
    """
    sources = [_read(name, None if name == STDIN else Path(name), decode_text) for name in names]
    for source in sources:
        if source.problem:
            fix = "Give the stack files that `docker stack deploy` would get, saved as UTF-8."
            raise _unreadable(source.name, source.problem, fix)
    return sources


def read_env_files(names: Iterable[str], first_stack_file: str) -> dict[str, SourceFile]:
    """Reads the env files, given a name for each time that a service uses one.

    Docker looks beside the first stack file, whichever file names them, and takes only UTF-8. One
    that it could not read comes back with its `problem` set. Raises UnreadableError for files that
    might never end, or are too large.
    """
    sources: dict[str, SourceFile] = {}
    total = 0
    for name in names:
        path = Path(first_stack_file).parent / name
        total += _env_file_size(path)
        if total > MAX_ENV_BYTES:
            size = f"{MAX_ENV_BYTES // 2**20} MiB"
            problem = f"counted once for each use, the env files come to over {size}"
            raise _unreadable(str(path), problem, "Name each only where it is needed, and once.")
        if name not in sources:
            sources[name] = _read(str(path), path, _utf8)
    return sources


def _env_file_size(path: Path) -> int:
    """Returns the size without opening the file, since opening a pipe waits for a writer."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return 0  # reading it will say why
    if stat.S_ISDIR(status.st_mode) or path.samefile(os.devnull):
        return 0
    if not stat.S_ISREG(status.st_mode):
        problem = "this `env_file` is a pipe, socket or device, and might never end"
        raise _unreadable(str(path), problem, "Save the variables in a plain file.")
    if status.st_size > MAX_BYTES:
        problem = f"this `env_file` is larger than {MAX_BYTES // 2**20} MiB"
        raise _unreadable(str(path), problem, "Move large values to a config or a secret.")
    return status.st_size


def _unreadable(name: str, problem: str, fix: str) -> UnreadableError:
    return UnreadableError(Line(name, 0), f"Cannot read {name}: {problem}.", fix)


def _utf8(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _read(name: str, path: Path | None, decode: Callable[[bytes], str]) -> SourceFile:
    try:
        data = read_limited(path, MAX_BYTES) if path else read_stream(sys.stdin.buffer, MAX_BYTES)
        return SourceFile(name, decode(data))
    except UnicodeDecodeError as error:
        return SourceFile(name, problem=f"it is not UTF-8 (byte {error.start})")
    except OSError as error:
        return SourceFile(name, problem=error.strerror or str(error))
    except ValueError:
        return SourceFile(name, problem="no file can have that name")
