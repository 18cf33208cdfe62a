"""Fills in `$VAR` and its relatives as `docker stack deploy` does. Compose knows more forms."""

import re
from collections.abc import Mapping
from dataclasses import replace

from agent.stack.records import Keys, StackFinding, UnreadableError, Value
from agent.stack.rules.parse import MAX_CHARACTERS
from agent.stack.rules.rejection import rejection

# A default ends at the first }, so defaults do not nest. Without braces it runs to the end.
_EXPRESSION = r"[_a-zA-Z][_a-zA-Z0-9]*(?::?[-?][^}]*)?"
_DOLLAR = re.compile(
    rf"\$(?:(?P<escaped>\$)|(?P<bare>{_EXPRESSION})|\{{(?P<braced>{_EXPRESSION})(?P<end>\}})?|)"
)
_NAMED = re.compile(r"\$\{?([_a-zA-Z][_a-zA-Z0-9]*)")
# Neither quotes the value, which may be a password with a $ in it.
_MALFORMED = (
    "has a $ that starts no variable of a form that stacks know",
    "Write $$ for a $ itself. The forms are $VAR, ${VAR}, ${VAR:-default} and ${VAR:?error}.",
)
_EXPORT = "Export it first: `docker stack deploy` reads no .env file."


def interpolate(root: Value, environment: Mapping[str, str]) -> tuple[Value, list[StackFinding]]:
    """Returns the tree with its variables filled in, and a finding for each value that fails.

    Raises UnreadableError if the variables make it too large.
    """
    findings = []
    room = MAX_CHARACTERS

    def filled(value: Value, keys: Keys) -> Value:
        nonlocal room
        if isinstance(value.data, dict):
            entries = {key: filled(each, (*keys, key)) for key, each in value.data.items()}
            return replace(value, data=entries)
        if isinstance(value.data, list):
            items = [filled(each, (*keys, at)) for at, each in enumerate(value.data)]
            return replace(value, data=items)
        if not isinstance(value.data, str) or "$" not in value.data:
            return value
        room -= sum(len(environment.get(name, "")) for name in _NAMED.findall(value.data))
        if room < 0:
            size = f"{MAX_CHARACTERS // 2**20} MiB"
            cause = f"With its variables filled in, {value.line.file} is larger than {size}."
            raise UnreadableError(value.line, cause, "Move large values to a config or a secret.")
        text, problem = _substitute(value.data, environment)
        if problem:
            findings.append(rejection(keys, value.line, *problem))
        return replace(value, data=text)

    return filled(root, ()), findings


def _substitute(text: str, environment: Mapping[str, str]) -> tuple[str, tuple[str, str] | None]:
    """Returns the filled-in text, and its problem and fix if it has one.

    As in Docker, a variable that works clears the problem of one before it.
    """
    problem = None

    def one(match: re.Match[str]) -> str:
        nonlocal problem
        if match["escaped"]:
            return "$"
        expression = match["bare"] or (match["end"] and match["braced"])
        value = _evaluate(expression, environment) if expression else None
        if value is not None:
            problem = None
        elif match["end"]:
            name = re.split(r"[:?]", expression)[0]
            problem = (f"requires the variable {name}, which has no value here", _EXPORT)
        else:
            problem = _MALFORMED
        return value or ""

    return _DOLLAR.sub(one, text), problem


def _evaluate(expression: str, environment: Mapping[str, str]) -> str | None:
    """Returns an expression's value, or None if a required variable is missing.

    It looks for the operators in the same order as Docker.
    """
    operator = next((each for each in (":-", "-", ":?", "?") if each in expression), None)
    if operator is None:
        return environment.get(expression, "")
    name, _, default = expression.partition(operator)
    value = environment.get(name)
    if value is None or (value == "" and operator.startswith(":")):
        return default if operator.endswith("-") else None
    return value
