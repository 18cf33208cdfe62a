"""Reads text and JSON as editors save them, within limits, and makes text safe to show."""

import errno
import json
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

MAX_DEPTH = 32
_MAX_DIGITS = 20


def read_limited(path: Path, limit: int) -> bytes:
    """Reads a file. Raises OSError if it has over `limit` bytes, without reading it all."""
    with path.open("rb") as file:
        return read_stream(file, limit)


def read_stream(stream: BinaryIO, limit: int) -> bytes:
    """Reads a stream to its end. Raises OSError if it has more than `limit` bytes."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        size = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit // 2**10} KiB"
        raise OSError(errno.EFBIG, f"it is larger than {size}")
    return data


def parse_json(text: str) -> Any:
    """Parses strict JSON of bounded depth. Whatever is wrong, it raises JSONDecodeError."""

    def refuse_constant(word: str) -> NoReturn:
        raise json.JSONDecodeError(f"{word} is not JSON", text, text.find(word))

    too_deep = f"it is nested deeper than {MAX_DEPTH} levels"
    try:
        document = json.loads(text, parse_constant=refuse_constant, parse_int=_short_int)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise json.JSONDecodeError(too_deep, text, 0) from None
    except ValueError:
        raise json.JSONDecodeError("a number in it is too long", text, 0) from None
    level = [document]
    for _ in range(MAX_DEPTH):
        groups = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [child for group in groups for child in group]
    if level:
        raise json.JSONDecodeError(too_deep, text, 0)
    return document


def _short_int(digits: str) -> int:
    if len(digits) > _MAX_DIGITS:
        raise ValueError(digits)
    return int(digits)


def decode_text(data: bytes) -> str:
    """Decodes text in whichever Unicode encoding an editor saved it: PowerShell writes UTF-16."""
    return data.decode(json.detect_encoding(data))


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
