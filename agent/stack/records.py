"""Defines the records of a stack's files as Docker reads them, and of what is wrong with them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agent.cluster.records import Needs
from agent.model.assessment import Severity
from agent.util.errors import AgentError

GpuCode = Literal[
    "compose-only-key",
    "misplaced-reservation",
    "named-resource",
    "value-not-number",
    "zero-value",
    "unknown-kind",
    "exceeds-node",
    "exceeds-cluster",
    "constraint-unmet",
    "start-first-no-spare",
    "no-reservation",
    "devices-ignored",
    "pinned-visible-devices",
    "slot-as-index",
    "cuda-hides-gpu",
    "eviction-risk",
    "shm-ignored",
    "needs-more-gpus",
]
OtherCode = Literal[
    "rejected",
    "depends-on-cli",
    "kind-repeated",
    "lease-refused",
    "other-resources",
    "may-wait",
    "unreadable",
]

Keys = tuple[str | int, ...]  # the path to a value, as in services, train, ports, 0


class Line(NamedTuple):
    """Identifies a line of a file. Numbers start at 1."""

    file: str
    number: int


NOWHERE = Line("", 0)


class UnreadableError(AgentError):
    """Means that a file cannot be read, so nothing is checked. Line 0 stands for the whole file."""

    def __init__(self, line: Line, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.line = line


@dataclass(frozen=True)
class Value:
    """Holds one YAML value and its line.

    A lookup of what it lacks gives `ABSENT` or an empty result, not an error.
    """

    data: "dict[str, Value] | list[Value] | str | int | float | bool | None" = None
    line: Line = NOWHERE  # of its key, if it has one
    written: str = ""  # a scalar as the file has it, before its variables are filled in
    displaced: tuple["Value", ...] = ()  # what a merge or a repeated key also gave its key

    @property
    def exists(self) -> bool:
        """Tells whether a file has this value, even an empty one."""
        return self.line != NOWHERE

    @property
    def entries(self) -> dict[str, "Value"]:
        """Returns a mapping's values by key, or an empty dict for anything else."""
        return self.data if isinstance(self.data, dict) else {}

    @property
    def items(self) -> list["Value"]:
        """Returns a list's items, or an empty list for anything else."""
        return self.data if isinstance(self.data, list) else []

    @property
    def text(self) -> str:
        """Returns a scalar as text, or an empty string for null, a list or a mapping."""
        if self.data is None or isinstance(self.data, dict | list):
            return ""
        if isinstance(self.data, float):
            return str(self.data).removesuffix(".0")
        return self.written if isinstance(self.data, bool) else str(self.data)

    @property
    def is_number(self) -> bool:
        """Tells whether YAML reads it as a number. A quoted number or a boolean is not one."""
        return type(self.data) in (int, float)

    @property
    def was_interpolated(self) -> bool:
        """Tells whether filling in variables changed its text."""
        return isinstance(self.data, str) and self.data != self.written

    def at(self, *keys: str) -> "Value":
        """Returns the value that this path of keys leads to, or `ABSENT`."""
        value = self
        for key in keys:
            value = value.entries.get(key, ABSENT)
        return value

    def descendants(self) -> Iterator[tuple[str, "Value"]]:
        """Yields each key at any depth below this value, with its value, in the file's order."""
        for key, value in self.entries.items():
            yield key, value
            yield from value.descendants()
        for item in self.items:
            yield from item.descendants()

    def find(self, *names: str) -> "Value":
        """Returns the first value at any depth that has one of these keys, or `ABSENT`."""
        return next((value for key, value in self.descendants() if key in names), ABSENT)


ABSENT = Value()


@dataclass(frozen=True)
class SourceFile:
    """Holds the text of a stack file or an env file, or why it could not be read."""

    name: str
    text: str = ""
    problem: str = ""  # why it could not be read


@dataclass(frozen=True)
class GpuRequest:
    """Describes one place where a service asks for a generic resource or a GPU, rightly or not."""

    form: Literal["reservation", "compose", "misplaced", "named", "not-number"]
    keys: Keys  # from the service down
    line: Line
    kind: str = ""
    count: int | None = 1  # None: Compose's `all`
    kind_line: Line = NOWHERE
    names_cards: bool = False

    @property
    def advised_count(self) -> int:
        """Returns the count to write in a reservation that replaces this request: at least 1."""
        return max(1, self.count or 1)


@dataclass(frozen=True)
class Command:
    """Holds the words of one program that a task starts."""

    words: tuple[Value, ...]
    is_conditional: bool = False  # it stands in a script's `if` or `case`


@dataclass(frozen=True)
class Launch:
    """Holds what a task runs, and all its variables. Any of it may be secret, so none is shown."""

    commands: tuple[Command, ...] = ()
    declared: dict[str, Value] = field(default_factory=dict)  # in its environment
    assigned: tuple[tuple[str, Value], ...] = ()  # by its script, in order
    variables: dict[str, Value] = field(default_factory=dict)  # as its last command has them


class Option(NamedTuple):
    """Holds one flag or variable. Its value may be a secret, so no finding quotes it."""

    name: str  # as it is written
    value: str
    line: Line

    @property
    def is_flag(self) -> bool:
        """Tells whether it is on the command line, and not a variable."""
        return self.name.startswith("-")

    @property
    def number(self) -> int | None:
        """Returns its value if that is a small whole number."""
        return int(self.value) if re.fullmatch(r"[0-9]{1,4}", self.value) else None


@dataclass(frozen=True)
class Program:
    """Describes one program that a task starts."""

    names: frozenset[str]  # its image's name and each word of its command, without folders
    options: dict[str, Option]  # `--num_gpus` and NUM_GPUS are both under num-gpus
    is_conditional: bool = False

    def option(self, *names: str) -> Option | None:
        """Returns whichever of these options is set. A flag goes before a variable."""
        found = [self.options[name] for name in names if name in self.options]
        return min(found, key=lambda option: not option.is_flag, default=None)


@dataclass(frozen=True)
class StackService:
    """Holds one service, with every file laid over the one before.

    `variables` has only the GPU variables, which findings may quote.
    """

    name: str
    line: Line
    image: Value = ABSENT
    mode: Value = ABSENT
    replicas: Value = ABSENT
    restart_condition: str = "any"
    update_order: Value = ABSENT
    rollback_order: Value = ABSENT
    constraints: tuple[Value, ...] = ()
    needs: Needs = field(default_factory=Needs)
    requests: tuple[GpuRequest, ...] = ()
    variables: dict[str, Value] = field(default_factory=dict)
    devices: tuple[Value, ...] = ()
    launch: Launch = field(default_factory=Launch, repr=False)
    programs: tuple[Program, ...] = field(default=(), repr=False)
    layers: tuple[Value, ...] = field(default=(), repr=False)  # as each file has it

    @property
    def is_global(self) -> bool:
        """Tells whether its mode is `global` or `global-job`."""
        return self.mode.text.startswith("global")

    @property
    def reservations(self) -> list[GpuRequest]:
        """Returns the requests that Docker accepts."""
        return [request for request in self.requests if request.form == "reservation"]

    def variable(self, name: str) -> Value:
        """Returns one of its GPU variables, or `ABSENT` if that is not set."""
        return self.variables.get(name, ABSENT)


@dataclass(frozen=True)
class StackFinding:
    """Describes one fault or note at a line of a file, with its fix."""

    code: GpuCode | OtherCode
    severity: Severity
    service: str  # empty if it is about the file
    line: Line
    message: str
    fix: str
    lines: str = ""  # YAML to write in the service


@dataclass(frozen=True)
class StackReport:
    """Holds the result of `stack check`: what it read, found and left unchecked."""

    files: tuple[str, ...]
    services: tuple[str, ...]
    findings: tuple[StackFinding, ...]
    not_checked: tuple[str, ...]
    nodes: int | None = None  # of the swarm that it was checked against
    own_stack: str = ""  # the deployed stack whose tasks were not counted
