"""Reads the options that `run` shares with `docker run`, as Docker does. Each raises ValueError."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from agent.jobs.records import Mount
from agent.util.encoding import decode_text, read_limited

_MAX_ENV_FILE = 2**19
_UNITS = " kmgt"


def environment(
    files: Iterable[Path], entries: Iterable[str], own: Mapping[str, str]
) -> dict[str, str]:
    """Collects the variables of `--env-file` and `--env`. A bare name has its value in `own`."""
    lines = [line for file in files for line in _lines(file)]
    lines += [("--env", entry) for entry in entries]
    variables = {}
    for where, line in lines:
        name, equals, value = line.partition("=")
        if not name or re.search(r"\s", name) or "\0" in line:  # the value may be a secret
            raise ValueError(
                f"{where} has a bad name. Write NAME=value, with no `export` or space in front"
            )
        if equals or name in own:
            variables[name] = value if equals else own[name]
    return variables


def _lines(file: Path) -> list[tuple[str, str]]:
    try:
        text = decode_text(read_limited(file, _MAX_ENV_FILE))
    except OSError as error:
        raise ValueError(f"Cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8. Save it as that") from None
    rows = enumerate((row.lstrip() for row in re.split(r"\r\n?|\n", text)), 1)
    return [(f"{file}, line {n},", row) for n, row in rows if row and not row.startswith("#")]


def mount(text: str) -> Mount:
    """Parses `[SOURCE:]TARGET[:ro]`. A source that starts with a dot is a path from here."""
    words = text.split(":")
    mode = words.pop() if len(words) > 1 and words[-1] in ("ro", "rw") else "rw"
    source, target = ("", *words)[-2:]
    if len(words) > 2 or not target.startswith("/"):
        raise ValueError(f"{text!r} must be like /data:/data, NAME:/data or /data:/data:ro")
    if source.startswith("."):
        source = os.path.abspath(source)
    elif "/" in source and not source.startswith("/"):
        raise ValueError(f"{source!r} is no volume's name. Start a path with / or ./")
    return Mount(source, target, is_read_only=mode == "ro")


def shm_size(text: str) -> int:
    """Parses a size as Docker does: bytes, or binary units such as 512m or 8g."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([kmgt]?)i?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** _UNITS.index(match[2] or " ")) if match else 0
    if not 0 < size < 2**63:
        raise ValueError(f"{text[:40]!r} must be a size such as 8g")
    return size
