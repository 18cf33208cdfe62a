"""The lines to write, each from a service's own keys down."""

import json
import re
from collections.abc import Sequence

from agent.stack.rules.parse import unquoted


def reserve(kind: str, count: int) -> str:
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


def setting(keys: Sequence[str], value: str | int) -> str:
    lines = (f"{'  ' * depth}{key}:" for depth, key in enumerate(keys))
    return "\n".join(lines) + f" {value}"


def constrain(constraint: str) -> str:
    return setting(("deploy", "placement", "constraints"), f"[{json.dumps(constraint)}]")


def _word(text: str) -> str:
    """In quotes, unless Docker reads it back the same without."""
    if re.fullmatch(r"\w[\w./-]*", text, re.ASCII) and unquoted(text) == text:
        return text
    return json.dumps(text.replace("$", "$$"))
