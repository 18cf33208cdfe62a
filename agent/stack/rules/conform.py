"""Validates one file against the format, as Docker does before it lays files over each other."""

import difflib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from agent.stack.records import Keys, StackFinding, Value
from agent.stack.rules import parse
from agent.stack.rules.format import (
    LATEST,
    SIZE,
    STACK_FILE,
    KeyedShape,
    ListOf,
    OneShape,
    Scalar,
    Shape,
    Text,
)
from agent.stack.rules.rejection import dotted, rejection, service_of

_VERSIONS = {f"3.{minor}": minor for minor in range(LATEST + 1)} | {"3": LATEST, "": LATEST}
_IN_EVERY_CLI = 10  # the newest 3.x of CLI 23, the first to take a file with no `version`
# The first Docker CLI that knows each of these keys. Without a `version`, a CLI goes by its newest.
_FIRST_CLI = {"start_interval": "25", "driver_opts": "27", "oom_score_adj": "27.1"}
_TYPES = {
    "text": "text",
    "whole number": "a whole number",
    "number": "a number",
    "truth": "true or false",
    "nothing": "empty",
}


def minor_version(root: Value) -> int | None:
    """Returns the x of the file's version 3.x, or None if stacks have no such version."""
    return _VERSIONS.get(root.at("version").written)


def nonconformities(root: Value, told: Collection[Keys]) -> Iterator[StackFinding]:
    """Reports what in a file breaks the format, or depends on the release of the Docker CLI.

    It skips the values at `told`, which have findings of their own.
    """
    version = minor_version(root)
    if version is None:
        problem = f"must be from 3.0 to 3.{LATEST}"
        yield rejection(("version",), root.at("version").line, problem, 'Write `version: "3.8"`.')
    if (named := root.at("version")).written == f"3.{LATEST}":
        message, fix = "Docker CLIs before 27 reject this version.", "Leave `version` out."
        yield StackFinding("depends-on-cli", "info", "", named.line, message, fix)
    walk = _Walk(LATEST if version is None else version, told, named.written in ("", "3"))
    yield from walk.value(root, STACK_FILE, ())


@dataclass(frozen=True)
class _Walk:
    version: int
    told: Collection[Keys]
    is_unversioned: bool

    def value(self, value: Value, shape: Shape, keys: Keys) -> Iterator[StackFinding]:
        """Checks a value, and everything below it, against its shape."""
        if not shape or keys in self.told:
            return
        form = next((form for form in shape if _has_form(value, form)), None)
        if parse.is_old_truth(value) and (form or _has_form_as_text(value, shape)):
            yield _old_truth(value, keys, is_wanted=form is not None)
        elif form is None:
            yield _misshapen(value, shape, keys)
        elif shape is SIZE and value.text.lower().endswith("i"):
            message = f"{dotted(keys)} ends in i, which only some builds of the Docker CLI accept."
            fix = "Write it as in 2G or 2GiB."
            yield StackFinding("depends-on-cli", "info", service_of(keys), value.line, message, fix)
        elif isinstance(form, ListOf):
            yield from self._items(value, form, keys)
        elif isinstance(form, KeyedShape):
            yield from self._entries(value, form, keys)

    def _items(self, value: Value, form: ListOf, keys: Keys) -> Iterator[StackFinding]:
        seen = set()
        for at, item in enumerate(value.items):
            yield from self.value(item, form.item, (*keys, at))
            if form.unique and item.text and item.data in seen:
                yield rejection(keys, item.line, "has the same item twice", "Remove one.")
            if item.text:
                seen.add(item.data)

    def _entries(self, value: Value, form: KeyedShape, keys: Keys) -> Iterator[StackFinding]:
        for key, entry in value.entries.items():
            at = (*keys, key)
            is_extension = key.startswith("x-") and "x-" in form.since
            shape = () if is_extension else form.known.get(key, form.others)
            since = form.since.get("x-" if is_extension else key, 0)
            if shape is None:
                if at not in self.told:
                    yield _unknown_key(entry, form, at)
                continue
            if since > self.version:
                problem = f"needs version 3.{since}, and the file is of 3.{self.version}"
                fix = f'Write `version: "3.{max(8, since)}"` at the top of each file.'
                yield rejection(at, entry.line, problem, fix)
            elif self.is_unversioned and since > _IN_EVERY_CLI:
                yield _new_key(entry, at)
            yield from self.value(entry, shape, at)


def _has_form(value: Value, form: OneShape) -> bool:
    if isinstance(form, ListOf):
        return isinstance(value.data, list)
    if isinstance(form, KeyedShape):
        return isinstance(value.data, dict)
    if isinstance(form, Text):
        return isinstance(value.data, str) and bool(form.accepts(value.data))
    if form.type == "text":
        return isinstance(value.data, str)
    if form.type == "nothing":
        return value.data is None
    if value.was_interpolated and form.from_variable:
        return _converts(value, form)
    if form.type == "truth":
        return isinstance(value.data, bool)
    return value.is_number and (form.type == "number" or value.data == parse.whole_number(value))


def _converts(value: Value, form: Scalar) -> bool:
    if form.type == "truth":
        return parse.is_truth(value.text)
    if form.type == "number":
        return type(parse.unquoted(value.text)) in (int, float)
    return parse.whole_number(value) is not None


def _has_form_as_text(value: Value, shape: Shape) -> bool:
    as_text = Value(value.written, value.line, value.written)
    return any(_has_form(as_text, form) for form in shape)


def _old_truth(value: Value, keys: Keys, *, is_wanted: bool) -> StackFinding:
    if is_wanted:
        effect, fix = "CLI 28 and later take for text, and reject", "Write true or false."
    else:
        effect, fix = "CLIs before 28 take for true or false, and reject", "Put quotes around it."
    message = f"{dotted(keys)} is a word that Docker {effect}."
    return StackFinding("depends-on-cli", "info", service_of(keys), value.line, message, fix)


def _new_key(value: Value, keys: Keys) -> StackFinding:
    first = _FIRST_CLI[str(keys[-1])]
    message = f"Docker CLIs before {first} do not know {dotted(keys)}, and reject the stack."
    fix = f"Deploy with CLI {first} or later, or remove it."
    return StackFinding("depends-on-cli", "info", service_of(keys), value.line, message, fix)


def _misshapen(value: Value, shape: Shape, keys: Keys) -> StackFinding:
    if "\u00a0" in value.written:
        fix = "It has a non-breaking space, so retype that as a plain one."
    elif not value.was_interpolated:
        takes_text = any(form == Scalar("text") for form in shape)
        fix = "Put quotes around it." if takes_text and value.text else "Correct it."
    elif any(isinstance(form, Scalar) and not form.from_variable for form in shape):
        fix = "Write the value itself: here, Docker leaves a variable as text."
    else:
        fix = "Export its variables, with such a value: `docker stack deploy` reads no .env file."
    return rejection(keys, value.line, f"must be {' or '.join(map(_describe, shape))}", fix)


def _describe(form: OneShape) -> str:
    if isinstance(form, Scalar):
        return _TYPES[form.type]
    if isinstance(form, Text):
        return form.description
    return "a list" if isinstance(form, ListOf) else "`key: value` lines"


def _unknown_key(value: Value, form: KeyedShape, keys: Keys) -> StackFinding:
    nearest = difflib.get_close_matches(str(keys[-1])[:60].lower(), form.known, n=1, cutoff=0.8)
    if not str(keys[-1]).isprintable():
        fix = "It has an invisible character in it, such as a non-breaking space. Retype it."
    elif nearest:
        fix = f"Did you mean {nearest[0]}?"
    else:
        fix = "Check its indentation, or remove it: Compose has keys that stacks lack."
    return rejection(keys, value.line, "is no key of a stack file", fix)
