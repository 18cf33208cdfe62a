"""Collects a service's variables from its env files and `environment`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from agent.stack.records import Line, SourceFile, StackFinding, Value
from agent.stack.rules.rejection import rejection

VISIBLE, CUDA_VISIBLE = "NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
# Programs also have names of their own for the card to use, such as GPU_ID.
CHOOSES_A_CARD = re.compile(r"(\w+_)?(NVIDIA|CUDA|GPU)(_VISIBLE)?(_DEVICES?)?(_IDS?|_INDEX)?")

Variables = dict[str, Value]  # one whose data is None is named, but not set


def env_files_of(service: Value) -> list[Value]:
    """Returns the paths under the service's `env_file`, which may be one or a list."""
    named = service.at("env_file")
    return [each for each in named.items or [named] if isinstance(each.data, str)]


def parse_env_file(source: SourceFile) -> tuple[Variables, list[StackFinding]]:
    """Returns an env file's variables, and a finding for its first bad name.

    Docker takes a value as it stands: it strips no quotes and fills in no variables.
    """
    variables: Variables = {}
    findings: list[StackFinding] = []
    for number, row in enumerate(source.text.split("\n"), 1):
        row = row.lstrip().removesuffix("\r")
        if not row or row.startswith("#"):
            continue
        line = Line(source.name, number)
        name, value = _assignment(row, line)
        variables[name] = value
        if not findings and (not name or " " in name or "\t" in name):
            fix = "Write NAME=value, with no `export` and no space before the =."
            findings.append(rejection(("env_file",), line, "has a line with a bad name", fix))
    return variables, findings


def variables_of(
    layers: Sequence[Value], env_files: Mapping[str, Variables], shell: Mapping[str, str]
) -> Variables:
    """Merges a service's variables from all files, filling empty ones from the shell.

    An empty value in a later file does not replace that of an earlier one.
    """
    variables: Variables = {}
    for layer in layers:
        own: Variables = {}
        for file in env_files_of(layer):
            own |= env_files.get(file.text, {})
        own |= _declared(layer.at("environment"))
        for name, value in own.items():
            if not value.text and name in shell:
                value = replace(value, data=shell[name])
            if value.text or name not in variables or not variables[name].text:
                variables[name] = value
    return {name: value for name, value in variables.items() if value.data is not None}


def about_gpus(variables: Variables) -> Variables:
    """Returns only the GPU variables, which hold no secrets."""
    return {name: value for name, value in variables.items() if _is_about_gpus(name)}


def _declared(environment: Value) -> Variables:
    listed = (_assignment(item.text, item.line) for item in environment.items)
    return environment.entries | dict(listed)


def _assignment(text: str, line: Line) -> tuple[str, Value]:
    name, equals, value = text.partition("=")
    return name, Value(value if equals else None, line, value)


def _is_about_gpus(name: str) -> bool:
    is_known = name == CAPABILITIES or name.startswith("GPU_LEASE")
    return is_known or CHOOSES_A_CARD.fullmatch(name) is not None
