"""Makes the finding for whatever Docker rejects that is no request for a GPU."""

import re

from agent.stack.records import Keys, Line, StackFinding


def rejection(keys: Keys, line: Line, problem: str, fix: str) -> StackFinding:
    """Returns the critical finding that Docker rejects the value at `keys`.

    `problem` follows the name of the value, and must not quote the value itself.
    """
    message = f"Docker rejects the stack: {dotted(keys)} {problem}."
    return StackFinding("rejected", "critical", service_of(keys), line, message, fix)


def service_of(keys: Keys) -> str:
    """Returns the name of the service that the keys lead into, or an empty string."""
    return str(keys[1]) if len(keys) > 1 and keys[0] == "services" else ""


def dotted(keys: Keys) -> str:
    """Formats the keys for a message, from their service down.

    A slip can make a key of NAME=secret, so each key is cut at its first unusual character.
    """
    below = keys[2:] if service_of(keys) and len(keys) > 2 else keys
    words = (re.sub(r"[^\w .-].*", "...", str(key), flags=re.DOTALL)[:60] for key in below)
    return f"`{'.'.join(words)}`"
