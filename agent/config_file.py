"""Reads the config file, and says what is wrong with it by line and key."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from agent.config import Config
from agent.encoding import decode_text, read_limited
from agent.errors import ConfigError

DEFAULT_PATH = Path("/etc/swarm-gpu-agent/config.yaml")
_MAX_BYTES = 64 * 2**10
_MAX_VALUES = 10_000  # with aliases spelt out
_MAX_DEPTH = 10
_FIX = "Correct the file, then run `swarm-gpu-agent config check`."
_EXPECTED = {
    "tuple_type": "expected a list: write [a, b], or one `- a` a line",
    "model_type": "expected `key: value` lines, indented, with a space after each colon",
    "dict_type": "expected `name: value` lines",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
    "int_parsing": "expected a whole number",
    "string_type": "expected a single value",
    "missing": "this key is required",
}

Location = tuple[str | int, ...]


def load_config(path: Path | None) -> Config:
    """The config in `path`; with no path, the default file's if there is one."""
    file = path or DEFAULT_PATH
    try:
        text = decode_text(read_limited(file, _MAX_BYTES))
    except FileNotFoundError:
        if path is None:
            return Config()
        raise ConfigError(f"{file} does not exist.", "Check the path after --config.") from None
    except OSError as error:
        fix = "Check the path, or run as root."
        raise ConfigError(f"Cannot read {file}: {error.strerror}.", fix) from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{file} is not UTF-8 (byte {error.start}).", _FIX) from None
    return parse_config(text, str(file))


class WatchedConfig:
    """Cheap to ask often: the file is parsed again only when it has changed."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._loaded: tuple[object, Config | ConfigError] | None = None

    def load(self) -> Config:
        try:
            status = (self._path or DEFAULT_PATH).stat()
            stamp = (status.st_ino, status.st_ctime_ns, status.st_size)
        except OSError:
            stamp = None
        if self._loaded is None or self._loaded[0] != stamp:
            try:
                self._loaded = stamp, load_config(self._path)
            except ConfigError as error:
                self._loaded = stamp, error
        result = self._loaded[1]
        if isinstance(result, ConfigError):
            raise ConfigError(result.cause, result.fix)
        return result


def parse_config(text: str, file: str) -> Config:
    lines: dict[Location, int] = {}
    try:
        data = _plain(yaml.compose(text, yaml.SafeLoader), (), lines)
    except yaml.YAMLError as error:
        raise ConfigError(_describe_syntax(error, text, file), _FIX) from None
    except (RecursionError, ValueError, OverflowError):
        raise ConfigError(f"{file} is nested too deep, or has a bad escape.", _FIX) from None
    try:
        return Config.model_validate({} if data is None else data)
    except ValidationError as error:
        problems = (_describe(problem, file, lines) for problem in error.errors())
        raise ConfigError("\n".join(dict.fromkeys(problems)), _FIX) from None


def _plain(node: yaml.Node | None, at: Location, lines: dict[Location, int]) -> Any:
    """Scalars stay text for the schema to type: YAML alone reads `off` as false and 1:30 as 90."""
    if node is None or node.tag.endswith(":null"):
        return None
    if len(lines) > _MAX_VALUES:
        problem = f"with its aliases spelt out, the file has over {_MAX_VALUES} values"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    if len(at) > _MAX_DEPTH:
        raise yaml.MarkedYAMLError(problem="this is nested too deep", problem_mark=node.start_mark)
    if isinstance(node, yaml.SequenceNode):
        lines.update({(*at, i): item.start_mark.line + 1 for i, item in enumerate(node.value)})
        return [_plain(item, (*at, i), lines) for i, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return node.value
    mapping = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key must be a word", problem_mark=key.start_mark)
        name = key.value
        if name in mapping:
            problem = f"{name!r} is already set on line {lines[(*at, name)]}; merge the two"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        lines[(*at, name)] = key.start_mark.line + 1
        mapping[name] = _plain(value, (*at, name), lines)
    return mapping


def _describe_syntax(error: yaml.YAMLError, text: str, file: str) -> str:
    """Never quotes the line, which may hold a secret."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"{file} holds a control character, which YAML does not allow."
    mark = error.problem_mark
    problem = error.problem
    if text[mark.index : mark.index + 1] == "\t":
        problem = "YAML does not allow a tab here; use spaces"
    elif "\u00a0" in text:
        problem = f"{problem}; the file has non-breaking spaces, so retype them as plain ones"
    elif re.search(r"alias\b", f"{error.context} {problem}"):
        problem = "a value that starts with * needs quotes around it"
    return f"{file}, line {mark.line + 1}, column {mark.column + 1}: {problem}."


def _describe(problem: ErrorDetails, file: str, lines: dict[Location, int]) -> str:
    at = problem["loc"]
    line = next((lines[at[:n]] for n in range(len(at), 0, -1) if at[:n] in lines), None)
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in at)
    place = f"{file}, line {line}" if line else file
    return ": ".join(filter(None, (place, key.lstrip("."), _explain(problem))))


def _explain(problem: ErrorDetails) -> str:
    kind = problem["type"]
    if kind == "extra_forbidden":
        return "unknown key. " + _suggest_key(problem["loc"])
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        nearest = difflib.get_close_matches(str(problem["input"]).lower(), choices, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        return f"{problem['input']!r} is not one of {', '.join(choices)}.{hint}"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return _EXPECTED.get(kind, message) + "."


def _suggest_key(at: Location) -> str:
    *section, typed = (part for part in at if isinstance(part, str))
    keys = list(_keys(Config, ()))
    siblings = {key[-1]: key for key in keys if list(key[:-1]) == section}
    # The right name in the wrong section is the usual result of a slip in indentation.
    anywhere = {name: key for key in keys for name in (key[-1], ".".join(key))}
    for candidates, cutoff in ((anywhere | siblings, 1.0), (siblings, 0.6), (anywhere, 0.8)):
        for name in difflib.get_close_matches(typed.lower(), list(candidates), 1, cutoff):
            *parents, nearest = candidates[name]
            under = f", under {'.'.join(parents) or 'no section'}" if parents != section else ""
            return f"Did you mean {nearest}{under}?"
    return f"The keys here are {', '.join(siblings)}."


def _keys(annotation: Any, at: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _keys(argument, at)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (*at, name)
            yield from _keys(field.annotation, (*at, name))
