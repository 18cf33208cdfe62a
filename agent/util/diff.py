"""Shows a plan's edit to a file as a diff."""

import difflib


def diff(before: str, after: str, name: str, why: str) -> tuple[str, ...]:
    """Returns the lines of a unified diff, with `why` beside the new file's name."""
    old, new = before.splitlines(), after.splitlines()
    return tuple(difflib.unified_diff(old, new, name, f"{name} ({why})", n=2, lineterm=""))
