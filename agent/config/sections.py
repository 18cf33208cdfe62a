"""Builds the config's sections from plain data, going by their annotations, and turns them back.

A validation library would do this too, and would take a seventh of the daemon's memory.
"""

import difflib
import re
from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

Location = tuple[str | int, ...]

UNKNOWN_KEY = "unknown key"
_TRUE, _FALSE = ("true", "yes", "on", "t", "y", "1"), ("false", "no", "off", "f", "n", "0")


class Before(NamedTuple):
    """Annotates a type with a function that prepares a value for it. It may raise ValueError."""

    function: Callable[[Any], object]


class After(NamedTuple):
    """Annotates a type with a function that checks or tidies its value. It may raise ValueError."""

    function: Callable[[Any], object]


class InvalidError(ValueError):
    """Reports every problem in the data, each with the keys that lead to it."""

    def __init__(self, problems: list[tuple[Location, str]]) -> None:
        super().__init__("; ".join(text for _, text in problems))
        self.problems = problems


@dataclass(frozen=True, kw_only=True)
class Section:
    """Is the base of each part of the config. Every key of one has a default."""

    named: frozenset[str] = field(default=frozenset(), compare=False, repr=False)  # the keys given

    def check(self) -> None:
        """Raises ValueError if the keys do not go together."""


S = TypeVar("S", bound=Section)


def keys_of(section: type[Section]) -> dict[str, Field[Any]]:
    """Returns a section's fields, by their keys in the config."""
    return {each.name: each for each in fields(section) if each.name != "named"}


def build(section: type[S], data: object) -> S:
    """Makes a section from a mapping, whose values may all be text. Raises InvalidError."""
    (result,) = _convert_all([((), section, data)])
    assert isinstance(result, section)
    return result


def settings_of(section: Section) -> dict[str, Any]:
    """Returns as JSON the keys that were named or changed, from which `build` makes the same."""
    defaults = type(section)()
    return {
        key: _as_json(getattr(section, key))
        for key in keys_of(type(section))
        if key in section.named or getattr(section, key) != getattr(defaults, key)
    }


def _as_json(value: object) -> object:
    match value:
        case Section():
            return settings_of(value)
        case tuple():
            return list(map(_as_json, value))
        case dict():
            return {key: _as_json(each) for key, each in value.items()}
        case Path():
            return str(value)
    return value


def parse_switch(value: object) -> bool:
    """Reads true or false, however YAML may spell it. Raises ValueError."""
    word = str(value).lower()
    if word not in (*_TRUE, *_FALSE):
        raise ValueError("expected true or false")
    return word in _TRUE


def _convert_all(items: list[tuple[Location, Any, object]]) -> list[Any]:
    """Converts each value to its type, and goes on after a problem so as to report them all."""
    results, problems = [], []
    for at, annotation, value in items:
        try:
            results.append(_convert(annotation, value))
        except InvalidError as error:
            problems += [((*at, *within), text) for within, text in error.problems]
        except ValueError as error:
            problems.append((at, str(error)))
    if problems:
        raise InvalidError(problems)
    return results


def _convert(annotation: Any, value: object) -> object:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is None:
        raise ValueError(UNKNOWN_KEY)
    if origin is Annotated:
        return _annotated(arguments[0], arguments[1:], value)
    if origin in (Union, UnionType):  # with None, as no other is used
        return None if value is None else _convert(arguments[0], value)
    if origin is Literal:
        return _choice(arguments, value)
    if origin is tuple:
        return _list(arguments[0], value)
    if origin is dict:
        return _mapping(arguments[0], arguments[1], value)
    if issubclass(annotation, Section):
        return _section(annotation, value)
    return _scalar(annotation, value)


def _annotated(annotation: Any, steps: tuple[Before | After, ...], value: object) -> object:
    for step in steps:
        if isinstance(step, Before):
            value = step.function(value)
    value = _convert(annotation, value)
    for step in steps:
        if isinstance(step, After):
            value = step.function(value)
    return value


def _choice(choices: tuple[object, ...], value: object) -> object:
    if value in choices:
        return value
    words = list(map(str, choices))
    nearest = difflib.get_close_matches(str(value).lower(), words, n=1)
    hint = f". Did you mean {nearest[0]}?" if nearest else ""
    raise ValueError(f"{value!r} is not one of {', '.join(words)}{hint}")


def _list(item: Any, value: object) -> tuple[object, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError("expected a list: write [a, b], or one `- a` a line")
    return tuple(_convert_all([((number,), item, each) for number, each in enumerate(value)]))


def _mapping(key_type: Any, value_type: Any, value: object) -> dict[object, object]:
    if not isinstance(value, dict):
        raise ValueError("expected `name: value` lines")
    keys = _convert_all([((str(key),), key_type, key) for key in value])
    values = _convert_all([((str(key),), value_type, each) for key, each in value.items()])
    return dict(zip(keys, values, strict=True))


def _section(section: type[Section], value: object) -> Section:
    if not isinstance(value, dict):
        text = "expected `key: value` lines, indented, with a space after each colon"
        raise ValueError(text)
    types = {key: each.type for key, each in keys_of(section).items()}
    # YAML gives null for a section or a list whose entries are all commented out.
    given = {
        key: each
        for key, each in value.items()
        if each is not None or key not in types or NoneType in types_in(types[key])
    }
    values = _convert_all([((str(key),), types.get(key), each) for key, each in given.items()])
    result = section(named=frozenset(given), **dict(zip(given, values, strict=True)))
    result.check()
    return result


def _scalar(kind: type, value: object) -> object:
    if kind is bool:
        return parse_switch(value)
    if kind is int:
        if not (number := re.fullmatch(r"\s*([-+]?[0-9]+(?:_[0-9]+)*)(\.0+)?\s*", str(value))):
            raise ValueError("expected a whole number")
        return int(number[1])
    if not isinstance(value, float if kind is float else str | Path):
        raise ValueError("expected a single value")
    return kind(value)


def types_in(annotation: Any) -> Iterator[Any]:
    """Yields the plain types that an annotation is made of."""
    if get_origin(annotation) is None:
        yield annotation
    for argument in get_args(annotation):
        yield from types_in(argument)
