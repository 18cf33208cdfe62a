"""Builds the YAML that findings suggest, each snippet from a service's own keys down."""

import json
import re
from collections.abc import Sequence

from agent.stack.rules.parse import unquoted


def reserve(kind: str, count: int) -> str:
    """Returns the YAML that reserves `count` of a kind for each task."""
    return "\n".join(
        (
            "deploy:",
            "  resources:",
            "    reservations:",
            "      generic_resources:",
            "        - discrete_resource_spec:",
            f"            kind: {_word(kind)}",
            f"            value: {count}",
        )
    )


def mount_tmpfs(target: str, size: int) -> str:
    """Returns the YAML that mounts `size` bytes of memory at the target."""
    return f"volumes:\n  - type: tmpfs\n    target: {target}\n    tmpfs:\n      size: {size}"


def setting(keys: Sequence[str], value: str | int) -> str:
    """Returns the YAML that sets a value under these nested keys."""
    lines = (f"{'  ' * depth}{key}:" for depth, key in enumerate(keys))
    return "\n".join(lines) + f" {value}"


def constrain(constraint: str) -> str:
    """Returns the YAML that gives a service one placement constraint."""
    return setting(("deploy", "placement", "constraints"), f"[{json.dumps(constraint)}]")


def _word(text: str) -> str:
    """Quotes the text, unless Docker reads it back the same without quotes."""
    if re.fullmatch(r"\w[\w./-]*", text, re.ASCII) and unquoted(text) == text:
        return text
    return json.dumps(text.replace("$", "$$"))
