"""How a plan shows an edit to a file."""

import difflib


def diff(before: str, after: str, name: str, why: str) -> tuple[str, ...]:
    """The lines of a unified diff."""
    old, new = before.splitlines(), after.splitlines()
    return tuple(difflib.unified_diff(old, new, name, f"{name} ({why})", n=2, lineterm=""))
