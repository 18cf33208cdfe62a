"""Reads the config file, and says what is wrong with it by line and key."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from agent.config import sections
from agent.config.schema import Config
from agent.config.sections import UNKNOWN_KEY, InvalidError, Location, Section
from agent.util.encoding import read_limited
from agent.util.errors import ConfigError

_NULL = "tag:yaml.org,2002:null"
_MAX_BYTES = 64 * 2**10
_MAX_VALUES = 10_000  # with aliases spelt out
_MAX_DEPTH = 10
_FIX = "Correct the file, then run `swarm-gpu-agent config check`."

_Entry = tuple[yaml.Node, yaml.Node]  # of a mapping


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema: YAML alone reads `off` as false and 1:30 as 90."""

    yaml_constructors = {_NULL: yaml.SafeLoader.construct_yaml_null}  # noqa: RUF012


def load_config(path: Path | None) -> Config:
    """Reads the config in `path`, or returns the defaults if that is None. Raises ConfigError."""
    if path is None:
        return Config()
    try:
        data = read_limited(path, _MAX_BYTES)
    except FileNotFoundError:
        what = "is a link to a file that does" if path.is_symlink() else "does"
        fix = "Restore it, or give the right path after --config. An empty file means the defaults."
        raise ConfigError(f"The config {path} {what} not exist.", fix) from None
    except OSError as error:
        fix = "Check the path, or run as root."
        raise ConfigError(f"Cannot read {path}: {error.strerror}.", fix) from None
    return parse_config(data, str(path))


def parse_config(source: bytes | str, file: str) -> Config:
    """Parses and validates a config, in which YAML anchors and merge keys (`<<`) may be used.

    Raises ConfigError, whose message names `file` and the line and key of each problem.
    """
    try:
        loader = _TextLoader(source)
        root = loader.get_single_node()
        lines = _lines(root) if root else {}
        data = loader.construct_document(root) if root else None
    except yaml.YAMLError as error:
        raise ConfigError(describe_syntax(error, file), _FIX) from None
    except (RecursionError, ValueError, OverflowError):
        raise ConfigError(f"{file} is nested too deep, or has a bad escape.", _FIX) from None
    try:
        return sections.build(Config, {} if data is None else data)
    except InvalidError as error:
        problems = (_describe(at, text, file, lines) for at, text in error.problems)
        raise ConfigError("\n".join(dict.fromkeys(problems)), _FIX) from None


def _lines(root: yaml.Node) -> dict[Location, int]:
    """Finds the line of each key and item. Refuses a file past the limits before building it."""
    lines: dict[Location, int] = {}
    waiting: list[tuple[yaml.Node, Location, int]] = [(root, (), 0)]
    for _ in range(_MAX_VALUES):
        node, at, depth = waiting.pop()
        if depth > _MAX_DEPTH:
            raise _problem("this is nested too deep", node)
        for name, start, child in _children(node):
            lines[(*at, name)] = start.start_mark.line + 1
            waiting.append((child, (*at, name), depth + 1))
        if not waiting:
            return lines
    raise _problem(f"with its aliases spelt out, the file has over {_MAX_VALUES} values", node)


def _children(node: yaml.Node) -> Iterator[tuple[str | int, yaml.Node, yaml.Node]]:
    """Yields each child's key or number, the node with which it starts, and its value."""
    if isinstance(node, yaml.SequenceNode):
        yield from ((number, item, item) for number, item in enumerate(node.value))
    if not isinstance(node, yaml.MappingNode):
        return
    node.value = _without_empty_repeats(node.value)
    set_on: dict[str, int] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _problem("a key must be a word", key)
        if key.value in set_on:  # PyYAML would keep the last, in silence
            line = set_on[key.value]
            raise _problem(f"{key.value!r} is already set on line {line}; merge the two", key)
        set_on[key.value] = key.start_mark.line + 1
        yield key.value, key, value


def _without_empty_repeats(entries: list[_Entry]) -> list[_Entry]:
    """Drops a key with nothing under it, as the starter config has, if it is also set elsewhere."""
    keyed = [(key, value) for key, value in entries if isinstance(key, yaml.ScalarNode)]
    filled = {key.value for key, value in keyed if not _is_blank(value)}
    blank = {id(key) for key, value in keyed if _is_blank(value) and key.value in filled}
    return [(key, value) for key, value in entries if id(key) not in blank]


def _is_blank(node: yaml.Node) -> bool:
    return node.tag == _NULL and node.value == ""


def _problem(text: str, node: yaml.Node) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=node.start_mark)


def describe_syntax(error: yaml.YAMLError, file: str, text: str = "") -> str:
    """Describes a YAML error without quoting the line, which may hold a secret.

    For an error from libyaml, pass the file's `text`.
    """
    if isinstance(error, yaml.reader.ReaderError) and error.encoding != "unicode" and not text:
        return f"{file} is not UTF-8 (byte {error.position})."
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"{file} holds a control character, which YAML does not allow."
    mark, problem = error.problem_mark, error.problem
    text = text or mark.buffer or ""
    if text[mark.index : mark.index + 1] == "\t":
        problem = "YAML does not allow a tab here; use spaces"
    elif text[mark.index : mark.index + 3] == "```":
        problem = "this is Markdown's fence around code; remove it"
    elif "\u00a0" in text:
        problem = f"{problem}; the file has non-breaking spaces, so retype them as plain ones"
    elif re.search(r"alias\b", f"{error.context} {problem}"):
        problem = "a value that starts with * needs quotes around it, unless an & defines it"
    return f"{file}, line {mark.line + 1}, column {mark.column + 1}: {problem}."


def _describe(at: Location, text: str, file: str, lines: dict[Location, int]) -> str:
    line = next((lines[at[:n]] for n in range(len(at), 0, -1) if at[:n] in lines), None)
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in at)
    place = f"{file}, line {line}" if line else file
    return ": ".join(filter(None, (place, key.lstrip("."), _explain(at, text))))


def _explain(at: Location, text: str) -> str:
    if text != UNKNOWN_KEY:
        return text if text.endswith("?") else f"{text}."
    if not str(at[-1]).isprintable():
        return "this key has an invisible character in it, such as a non-breaking space. Retype it."
    return f"{text}. {_suggest_key(at)}"


def _suggest_key(at: Location) -> str:
    *section, typed = (part for part in at if isinstance(part, str))
    keys = list(_keys(Config, ()))
    siblings = {key[-1]: key for key in keys if list(key[:-1]) == section}
    # The right name in the wrong section is the usual result of a slip in indentation.
    # Of several sections that have it, the first is named.
    anywhere = {name: key for key in reversed(keys) for name in (key[-1], ".".join(key))}
    for candidates, cutoff in ((anywhere | siblings, 1.0), (siblings, 0.6), (anywhere, 0.8)):
        for name in difflib.get_close_matches(typed.lower(), list(candidates), 1, cutoff):
            *parents, nearest = candidates[name]
            under = f", under {'.'.join(parents) or 'no section'}" if parents != section else ""
            return f"Did you mean {nearest}{under}?"
    return f"The keys here are {', '.join(siblings)}."


def _keys(section: type[Section], at: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for name, field in sections.keys_of(section).items():
        yield (*at, name)
        for each in sections.types_in(field.type):
            if isinstance(each, type) and issubclass(each, Section):
                yield from _keys(each, (*at, name))
