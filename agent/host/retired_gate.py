"""The stub that takes the gate's place when the agent leaves a node. It needs no Python."""

import re
import shlex
import shutil
from pathlib import Path

from agent.host import files
from agent.host.installation import PACKAGE


def render(next_runtime: tuple[str, ...]) -> bytes:
    program, *arguments = next_runtime
    found = shutil.which(program) or program
    fields = {"NEXT_RUNTIME": [found, *arguments], "NEXT_PROGRAM": [found]}
    template = (PACKAGE / "gate/retired.sh").read_text()
    return re.sub(r"@(\w+)@", lambda match: shlex.join(fields[match[1]]), template).encode()


def is_in_place(path: Path, text: bytes) -> bool:
    return path.exists() and path.read_bytes() == text


def write(path: Path, text: bytes) -> None:
    with files.locked(path.parent):
        files.write_atomically(path, text, mode=0o755)
