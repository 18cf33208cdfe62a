"""Parses YAML as Docker does, into values that know their lines."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import yaml

from agent.config.reader import describe_syntax
from agent.stack.records import Line, SourceFile, StackFinding, UnreadableError, Value
from agent.util.encoding import MAX_DEPTH

_TRUTHS = {"true": True, "false": False}
# YAML 1.1's. From version 28, the Docker CLI takes them for text.
_OLD_TRUTHS = {"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,18}|0x[0-9a-f]{1,16}|0o[0-7]{1,21}|0b[01]{1,63})", re.I)
_FRACTION = re.compile(r"[-+]?(\.[0-9]{1,99}|[0-9]{1,99}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+) ?(?:([kmgtp])i?)?b?", re.IGNORECASE)
MAX_VALUES = 100_000  # keys included, and with aliases spelt out
MAX_CHARACTERS = 8 * 2**20  # likewise

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_TYPED = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))
_MERGE = "<<"


def unquoted(word: str) -> str | int | float | bool | None:
    """Returns what a scalar means when it has no quotes around it."""
    if word in ("", "~", "null", "Null", "NULL"):
        return None
    if is_truth(word) and word in (word.lower(), word.upper(), word.capitalize()):
        return (_TRUTHS | _OLD_TRUTHS)[word.lower()]
    digits = word if word.startswith("_") else word.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _WHOLE.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if _FRACTION.fullmatch(digits) else word


def is_truth(word: str) -> bool:
    """Tells whether the word is a boolean in YAML 1.1, in upper or lower case."""
    return word.lower() in _TRUTHS | _OLD_TRUTHS


def is_old_truth(value: Value) -> bool:
    """Tells whether the value is a boolean that only YAML 1.1 knows, such as `yes` or `off`."""
    return isinstance(value.data, bool) and value.written.lower() in _OLD_TRUTHS


def whole_number(value: Value) -> int | None:
    """Returns the value as an integer, or None if it is not a number.

    It also reads text, as a variable leaves it. Like Docker, it cuts off a number's fraction.
    """
    if isinstance(value.data, int | float) and value.is_number:
        return int(value.data)
    return int(value.text) if re.fullmatch(r"[-+]?[0-9]{1,18}", value.text) else None


def size_in_bytes(text: str) -> int | None:
    """Converts a size such as 512M to bytes, in powers of 1024. Returns None for other text."""
    match = _SIZE.fullmatch(text)
    if match is None:
        return None
    power = " kmgtp".index((match[2] or " ").lower())
    return int(float(match[1]) * 1024**power)


def nano_cpus(text: str) -> int | None:
    """Converts a count of CPUs such as 0.5 to billionths. Returns None for other text."""
    return int(float(text) * 10**9) if _FRACTION.fullmatch(text) else None


def parse(source: SourceFile) -> tuple[Value, list[StackFinding]]:
    """Parses the file's first document as Docker CLIs before 28 do.

    The findings say where later CLIs differ. Raises UnreadableError unless it is a YAML mapping.
    """
    builder = _Builder(source)
    try:
        root = builder.first_document()
    except yaml.YAMLError as error:
        cause = describe_syntax(error, source.name, source.text)
        mark = getattr(error, "problem_mark", None)
        line = Line(source.name, mark.line + 1 if mark else 0)
        fix = "Correct the file. Nothing else in it was checked."
        raise UnreadableError(line, cause, fix) from None
    if root is None or not isinstance(root.data, dict):
        what = "is empty" if root is None or root.data is None else "has no `key: value` lines"
        fix = "Give a stack file, which has `services:` at its left margin."
        if "\u00a0" in source.text:
            fix = "It has non-breaking spaces, so retype them as plain ones."
        cause = f"{source.name} {what}, so Docker would reject it."
        raise UnreadableError(Line(source.name, 0), cause, fix)
    return root, builder.findings


class _Anchored(NamedTuple):
    value: Value
    values: int
    characters: int
    height: int


class _Builder:
    def __init__(self, source: SourceFile) -> None:
        self.findings: list[StackFinding] = []
        self._source = source
        self._events: Iterator[yaml.Event] = iter(())
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._characters = self._deepest = 0

    def first_document(self) -> Value | None:
        """Builds the file's first document, or returns None if it has none."""
        self._events = yaml.parse(self._source.text, _LOADER)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                return self._value(event, 0)
        return None

    def _value(self, event: yaml.NodeEvent, depth: int) -> Value:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        self._spend(event, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            is_bare = not event.style and event.tag is None
            data = unquoted(event.value) if is_bare or event.tag in _TYPED else event.value
            value = Value(data, self._line(event), event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = Value(list(self._children(depth)), self._line(event))
        else:
            value = Value(self._entries(depth), self._line(event))
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = _Anchored(value, *size)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: yaml.AliasEvent, depth: int) -> Value:
        anchored = self._anchors.get(event.anchor or "")
        if anchored is None:
            raise _problem("undefined alias", event)
        self._spend(event, anchored.values, anchored.characters, depth + anchored.height)
        return anchored.value

    def _spend(self, event: yaml.Event, values: int, characters: int, depth: int) -> None:
        """Refuses a file at the point where it passes a limit."""
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _problem(f"this is nested deeper than {MAX_DEPTH} levels", event)
        if self._values > MAX_VALUES:
            raise _problem(f"with its aliases spelt out, it has over {MAX_VALUES} values", event)
        if self._characters > MAX_CHARACTERS:
            size = f"{MAX_CHARACTERS // 2**20} MiB"
            raise _problem(f"with its aliases spelt out, it is larger than {size}", event)

    def _children(self, depth: int) -> Iterator[Value]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield self._value(event, depth + 1)

    def _entries(self, depth: int) -> dict[str, Value]:
        """Builds a mapping, in which a later key wins and replaces the whole earlier value."""
        entries: dict[str, Value] = {}
        own: dict[str, Line] = {}
        while isinstance(event := next(self._events), yaml.NodeEvent):
            key = self._value(event, depth + 1)
            value = replace(next(self._children(depth)), line=key.line)
            if isinstance(key.data, dict | list):
                raise _problem("a key must be a word; put quotes around {{templates}}", event)
            if key.written in own:
                self.findings.append(_repeated(key, own[key.written]))
            given = _merged(value, event) if key.written == _MERGE else [(key.written, value)]
            if key.written == _MERGE and any(name in own for name, _ in given):
                self.findings.append(_merged_late(key))
            own[key.written] = key.line
            for name, each in given:
                entries[name] = _displacing(each, entries.get(name))
        return entries

    def _line(self, event: yaml.Event) -> Line:
        return Line(self._source.name, event.start_mark.line + 1 if event.start_mark else 1)


def _merged(value: Value, event: yaml.Event) -> list[tuple[str, Value]]:
    """Returns the entries that `<<` brings in. In a list of mappings, the first wins."""
    mappings = value.items if isinstance(value.data, list) else [value]
    if not all(isinstance(each.data, dict) for each in mappings):
        raise _problem("<< takes a mapping, or a list of mappings", event)
    return [entry for each in reversed(mappings) for entry in each.entries.items()]


def _displacing(value: Value, earlier: Value | None) -> Value:
    if earlier is None:
        return value
    return replace(value, displaced=(*value.displaced, earlier, *earlier.displaced)[:MAX_DEPTH])


def _repeated(key: Value, first: Line) -> StackFinding:
    if key.written == _MERGE:
        fix = "Write one merge with a list, as in `<<: [*second, *first]`."
    else:
        fix = "Join the two, or remove one."
    message = (
        f"This key is already set on line {first.number}. Docker CLI 28 and later reject the "
        "file; earlier ones let the later key win, as this check does."
    )
    return StackFinding("depends-on-cli", "info", "", key.line, message, fix)


def _merged_late(key: Value) -> StackFinding:
    message = (
        "This merge has a key that is also set above it. Docker CLI 28 and later keep the one "
        "above; earlier ones take the merged one, as this check does."
    )
    fix = "Put `<<` before the keys that are meant to replace its own."
    return StackFinding("depends-on-cli", "info", "", key.line, message, fix)


def _problem(text: str, event: yaml.Event) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=event.start_mark)  # type: ignore[arg-type]
