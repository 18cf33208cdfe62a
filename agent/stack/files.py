"""Reads a stack's files, and the env files that they name."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from agent.stack.records import SourceFile
from agent.util.encoding import decode_text, read_limited, read_stream
from agent.util.errors import AgentError

STDIN = "-"
MAX_BYTES = 2**20


def read_stack_files(names: Sequence[str]) -> list[SourceFile]:
    """Reads the named files, where `-` is standard input.

    Raises AgentError if one is unreadable.
    """
    sources = [_read(name, None if name == STDIN else Path(name), decode_text) for name in names]
    for source in sources:
        if source.problem:
            fix = "Give the stack files that `docker stack deploy` would get, saved as UTF-8."
            raise AgentError(f"Cannot read {source.name}: {source.problem}.", fix)
    return sources


def read_env_files(names: Iterable[str], first_stack_file: str) -> dict[str, SourceFile]:
    """Reads the named env files.

    One that cannot be read comes back with its `problem` set. Docker looks beside the first stack
    file, whichever file names them, and takes only UTF-8.
    """
    paths = {name: Path(first_stack_file).parent / name for name in names}
    return {name: _read(str(path), path, _utf8) for name, path in paths.items()}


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
