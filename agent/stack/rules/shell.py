"""Works out which programs a task starts, and with which variables, through any `sh -c`.

It runs nothing, and knows only the common shell syntax. Whatever a task would have to compute
becomes `UNKNOWN`, or `SLOT` if the task's slot goes into it.
"""

import re
import shlex
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import replace

from agent.stack.records import Command, Launch, Line, Value

Scope = MutableMapping[str, Value]  # the variables that a command sees

SLOT, UNKNOWN = "{{.Task.Slot}}", "{{}}"

_MAX_CHARACTERS = 2**17  # Linux starts no program with a longer argument
_MAX_GROWTH = 2**12  # what variables may add to a command, beyond its own length
_MAX_SHELLS = 3  # inside each other

_PLAIN_DOLLAR = "\0"  # stands in for a quoted $ while variables are filled in

_TEMPLATE = re.compile(r"\{\{[^{}]*\}\}")
_HAS_SLOT = re.compile(r"\.Task\.(Slot|Name)\b")  # a task's name has its slot in it
_NAME = re.compile(r"[A-Za-z_]\w*")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_REFERENCE = re.compile(r"\$(?:(\w+|[@*])|\{([^}]*)\}?)")
_WITH_DEFAULT = re.compile(r"(\w+|[@*])(?::?[-=]([^$]*))?")
_QUOTED = r"""'([^']*)'?|"((?:\\.|[^"\\])*)"?|\\(.)"""
_TOKEN = re.compile(
    rf"""#.*|[0-9]?[<>]&[0-9-]|(?P<end>[;&|()\n])"""
    rf"""|(?P<word>(?:{_QUOTED}|\$\{{[^}}]*\}}?|[^\s;&|()'"\\])+)"""
)
_SHELL = re.compile(r"(.*/)?(ba|da|a|z)?sh")
_SCRIPT_OPTION = re.compile(r"-[a-z]{0,5}c[a-z]{0,5}")
_DECLARES = ("export", "declare", "local", "readonly", "let")
_PREFIXES = ("then", "else", "do", "{", "}", "exec", "env", "/usr/bin/env", "nohup", "time")


def words_of(command: Value) -> list[Value]:
    """Returns the words of a `command` or `entrypoint`, splitting a string as Docker does."""
    if command.items or len(command.text) > _MAX_CHARACTERS:
        return command.items
    try:
        return [Value(word, command.line) for word in shlex.split(command.text)]
    except ValueError:
        return []


def launch_of(words: Sequence[Value], environment: dict[str, Value], hostname: Value) -> Launch:
    """Follows a task's entrypoint and command, given as one list of words."""
    known = {name: _marked(value) for name, value in environment.items()}
    if hostname.text:
        known = dict.fromkeys(("HOSTNAME", "hostname"), _marked(hostname)) | known
    shell = _Shell(known, _MAX_GROWTH + sum(len(word.text) for word in words))
    shell.start([_marked(word) for word in words], known, 0)
    return Launch(
        commands=tuple(shell.commands),
        declared={name: _as_meant(known[name], known) for name in environment},
        assigned=tuple(shell.assigned),
        variables=dict(shell.last_variables),
    )


def _marked(value: Value) -> Value:
    """Replaces each of Swarm's templates with `SLOT` or `UNKNOWN`."""
    if "{{" not in value.text:
        return value
    text = _TEMPLATE.sub(lambda found: SLOT if _HAS_SLOT.search(found[0]) else UNKNOWN, value.text)
    return replace(value, data=text)


def _from_names(text: str, variables: Scope) -> str:
    """Returns `SLOT` if any word in the text names a variable that has it, else `UNKNOWN`."""
    values = (variables[name] for name in set(_NAME.findall(text)) if name in variables)
    return SLOT if any(SLOT in value.text[:_MAX_GROWTH] for value in values) else UNKNOWN


def _as_meant(value: Value, variables: Scope) -> Value:
    """Takes a $NAME in the environment for the slot that it names, though Docker leaves it."""
    is_slot = "$" in value.text and _from_names(value.text, variables) == SLOT
    return replace(value, data=SLOT) if is_slot else value


def _script_at(words: Sequence[Value]) -> int | None:
    """Returns the index of the script in a command such as `tini -- bash -e -c SCRIPT`."""
    # A command may start at -c, if the image's entrypoint is a shell.
    is_shell = bool(words) and words[0].text in ("-c", "-lc") and len(words) == 2
    for at, word in enumerate(words[:-1]):
        if is_shell and _SCRIPT_OPTION.fullmatch(word.text):
            return at + 1
        is_option = word.text.startswith("-") or word.text == "pipefail"
        is_shell = bool(_SHELL.fullmatch(word.text)) or (is_shell and is_option)
    return None


def _without_substitutions(script: str) -> str:
    """Rewrites each $(...) and `...` as ${,NAME,NAME}, which keeps only the names in it."""
    kept: list[str] = []
    inside: list[str] = []
    depth = 0
    for piece in re.split(r"(\$\(|[()]|`[^`]*`)", script):
        if not (depth or piece == "$(" or piece.startswith("`")):
            kept.append(piece)
            continue
        inside.append(piece)
        depth += (piece in ("$(", "(")) - (piece == ")")
        if not depth:
            kept.append("${," + ",".join(_NAME.findall(" ".join(inside))) + "}")
            inside = []
    return "".join(kept)


def _statements(script: str) -> Iterator[list[str]]:
    """Yields the words of each simple command, without their quotes."""
    words: list[str] = []
    for token in _TOKEN.finditer(_without_substitutions(script.replace("\\\n", "")) + "\n"):
        if token["word"]:
            words.append(re.sub(_QUOTED, _unquoted, token["word"]))
        elif token["end"] and words:
            yield words
            words = []


def _unquoted(quoted: re.Match[str]) -> str:
    single, double, escaped = quoted.groups("")
    return (single + escaped).replace("$", _PLAIN_DOLLAR) + double.replace("\\$", _PLAIN_DOLLAR)


class _Shell:
    """Collects the commands and assignments of a script, in their order."""

    def __init__(self, variables: Scope, room: int) -> None:
        self.commands: list[Command] = []
        self.assigned: list[tuple[str, Value]] = []
        self.last_variables = variables  # those of the last command
        self._room = room
        self._conditions: list[str] = []  # of each open `if` or `case`: SLOT or UNKNOWN

    def start(self, words: list[Value], outer: Scope, depth: int) -> None:
        """Notes one command, or follows it if it is a shell with a script."""
        variables = ChainMap({}, outer)
        skipped = 0
        for word in words:
            if word.text not in _PREFIXES and not self._assign(word, variables):
                break
            skipped += 1
        words = words[skipped:]
        at = _script_at(words)
        if at is not None and depth < _MAX_SHELLS:
            arguments = " ".join(word.text for word in words[at + 2 :])
            variables["@"] = variables["*"] = Value(arguments, words[at].line)
            self._follow(words[at], variables, depth + 1)
        elif words:
            self.commands.append(Command(tuple(words), is_conditional=bool(self._conditions)))
            self.last_variables = variables

    def _follow(self, script: Value, variables: Scope, depth: int) -> None:
        if len(script.text) > _MAX_CHARACTERS:
            return
        for written in _statements(script.text):
            first = next((word for word in written if word not in _PREFIXES), "")
            rest = written[written.index(first) :] if first else []
            if first in ("if", "case"):
                self._conditions.append(_from_names(" ".join(rest), variables))
            elif first in ("fi", "esac"):
                del self._conditions[-1:]
            elif first == "unset":
                variables.update(dict.fromkeys(rest[1:], Value(UNKNOWN, script.line)))
            elif first in _DECLARES or all(map(_ASSIGNMENT.fullmatch, rest)):
                for word in rest:
                    self._declare(word, script.line, variables, is_sum=first == "let")
            else:
                self.start(list(self._filled(rest, script.line, variables)), variables, depth)

    def _declare(self, word: str, line: Line, variables: Scope, *, is_sum: bool) -> None:
        """Sets a variable for the rest of the script."""
        name, equals, written = word.partition("=")
        text = _from_names(written, variables) if is_sum else self._fill(written, variables)
        if self._conditions:
            text = SLOT if SLOT in text else self._conditions[-1]
        self._assign(Value(name + equals + text, line), variables)

    def _assign(self, word: Value, variables: Scope) -> bool:
        """Sets a variable if the word is NAME=value, and tells whether it is."""
        found = _ASSIGNMENT.fullmatch(word.text)
        if found:
            variables[found[1]] = Value(found[2], word.line)
            self.assigned.append((found[1], variables[found[1]]))
        return found is not None

    def _filled(self, words: Sequence[str], line: Line, variables: Scope) -> Iterator[Value]:
        """Fills in the variables of a command. One that stands alone may hold several words."""
        is_script = False
        for word in words:
            text = self._fill(word, variables)
            is_split = _REFERENCE.fullmatch(word) and not is_script
            yield from (Value(each, line) for each in (text.split() if is_split else [text]))
            is_script = bool(_SCRIPT_OPTION.fullmatch(word))

    def _fill(self, word: str, variables: Scope) -> str:
        def one(reference: re.Match[str]) -> str:
            expression = reference[1] or reference[2]
            plain = _WITH_DEFAULT.fullmatch(expression)
            if plain is None:
                return _from_names(expression, variables)
            name, default = plain.groups()
            if name not in variables:
                return default or UNKNOWN  # the image may set it
            text = variables[name].text or default or ""
            self._room -= len(text)
            return text if self._room >= 0 else UNKNOWN

        return _REFERENCE.sub(one, word).replace(_PLAIN_DOLLAR, "$")
