"""Finds and edits the top-level keys of a JSON object, and leaves every other byte as typed."""

import bisect
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

_SEPARATORS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    key: str
    key_start: int
    value_start: int
    value_end: int


def set_key(text: str, key: str, value: object) -> str:
    """Sets a top-level key, in the text's own indentation and line endings.

    `text` must be blank or a valid JSON object.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    members = _members(text) if text.strip() else []
    if not members:
        return (json.dumps({key: value}, indent=2) + "\n").replace("\n", newline)

    before_first = text[text.index("{") + 1 : members[0].key_start]
    if "\n" in before_first:
        indent = before_first.rpartition("\n")[2]
        separator = newline + indent
        rendered = json.dumps(value, indent=indent).replace("\n", separator)
    else:
        separator, rendered = " ", json.dumps(value)

    # Of a repeated key, dockerd reads the last.
    for member in reversed(members):
        if member.key == key:
            return text[: member.value_start] + rendered + text[member.value_end :]
    end = members[-1].value_end
    return f"{text[:end]},{separator}{json.dumps(key)}: {rendered}{text[end:]}"


def remove_key(text: str, key: str) -> str:
    """Removes every occurrence of a top-level key, along with its comma."""
    members = _members(text) if text.strip() else []
    position = next((n for n, member in enumerate(members) if member.key == key), None)
    if position is None:
        return text
    start, end = members[position].key_start, members[position].value_end
    if position + 1 < len(members):
        end = members[position + 1].key_start
    elif position:
        start = members[position - 1].value_end
    return remove_key(text[:start] + text[end:], key)


def lines(text: str, nested: Iterable[str] = ()) -> dict[str, tuple[int, ...]]:
    """Maps each top-level key to its line and then, if it holds a list, the line of each item.

    A `nested` key, at any depth, is under `top-level key.its name`.
    """
    line_starts = [0, *(newline.end() for newline in re.finditer("\n", text))]
    found = {}
    for member in _members(text) if text.strip() else []:
        offsets = [member.key_start]
        if text[member.value_start] == "[":
            position = _skip(text, member.value_start + 1)
            while text[position] != "]":
                offsets.append(position)
                position = _skip(text, _DECODER.raw_decode(text, position)[1])
        found[member.key] = tuple(bisect.bisect(line_starts, offset) for offset in offsets)
        for name in nested:
            if (offset := text.find(f'"{name}"', member.value_start, member.value_end)) >= 0:
                found[f"{member.key}.{name}"] = (bisect.bisect(line_starts, offset),)
    return found


def _members(text: str) -> list[_Member]:
    members = []
    position = _skip(text, text.index("{") + 1)
    while text[position] != "}":
        key, key_end = _DECODER.raw_decode(text, position)
        value_start = _skip(text, key_end)
        _, value_end = _DECODER.raw_decode(text, value_start)
        members.append(_Member(key, position, value_start, value_end))
        position = _skip(text, value_end)
    return members


def _skip(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    assert match is not None  # it matches the empty string
    return match.end()
