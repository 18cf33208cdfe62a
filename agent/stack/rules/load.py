"""Turns files into services, in the same order of steps as `docker stack deploy`.

Each file is parsed, has its variables filled in and is validated against the format. Only then are
the files laid over each other.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from agent.stack.records import GpuRequest, Line, SourceFile, StackFinding, StackService, Value
from agent.stack.rules.conform import minor_version, nonconformities
from agent.stack.rules.environment import env_files_of, parse_env_file, variables_of
from agent.stack.rules.gpu_requests import requests_of
from agent.stack.rules.interpolate import interpolate
from agent.stack.rules.options import programs_of
from agent.stack.rules.overlay import overlaid
from agent.stack.rules.parse import parse
from agent.stack.rules.rejection import rejection
from agent.stack.rules.undeployable import why_undeployable


@dataclass(frozen=True)
class StackFile:
    """Holds one parsed file, with its variables filled in, its GPU requests and its findings."""

    name: str
    root: Value
    requests: dict[str, list[GpuRequest]]  # by service
    findings: tuple[StackFinding, ...]

    @property
    def services(self) -> dict[str, Value]:
        """Returns what the file has under `services`, by name."""
        return self.root.at("services").entries


@dataclass(frozen=True)
class Stack:
    """Holds all of a stack's files, and the services that they make together."""

    files: tuple[StackFile, ...]
    services: tuple[StackService, ...]
    findings: tuple[StackFinding, ...]  # those of reading it; none is about GPUs


def load_file(source: SourceFile, shell: Mapping[str, str]) -> StackFile:
    """Parses one file, fills in its variables from `shell`, and validates it."""
    written, differences = parse(source)
    root, unfilled = interpolate(written, shell)
    requests = {name: requests_of(service) for name, service in root.at("services").entries.items()}
    told = {
        ("services", name, *request.keys)
        for name, of_service in requests.items()
        for request in of_service
        if request.form != "reservation"
    }
    lines = {finding.line for finding in unfilled}
    misshapen = (each for each in nonconformities(root, told) if each.line not in lines)
    return StackFile(source.name, root, requests, (*differences, *unfilled, *misshapen))


def env_file_names(files: Sequence[StackFile]) -> list[str]:
    """Returns the paths of the env files to read for `load_stack`, once for each use."""
    return [use.text for _, use in _env_file_uses(files)]


def load_stack(
    files: Sequence[StackFile], env_files: Mapping[str, SourceFile], shell: Mapping[str, str]
) -> Stack:
    """Lays the files over each other, and reports what Docker would reject in the result."""
    findings = [finding for file in files for finding in file.findings]
    findings += _mixed_versions(files)
    findings += _unread(files, env_files)
    from_files = {}
    for name, source in env_files.items():
        from_files[name], malformed = parse_env_file(source)
        findings += malformed
    services = []
    for name in dict.fromkeys(name for file in files for name in file.services):
        layers = [file.services[name] for file in files if name in file.services]
        requests = [request for file in files for request in file.requests.get(name, ())]
        services.append(overlaid(name, layers, requests, variables_of(layers, from_files, shell)))
    roots, lines = [file.root for file in files], {finding.line for finding in findings}
    for service in services:
        findings += (each for each in why_undeployable(service, roots) if each.line not in lines)
    return Stack(tuple(files), tuple(_with_programs(services)), tuple(findings))


def _with_programs(services: Sequence[StackService]) -> Iterator[StackService]:
    """Adds each service's programs.

    A variable that one line of an anchor or env file gives to unlike services counts for none.
    """
    users: defaultdict[tuple[str, Line], set[str]] = defaultdict(set)
    for service in services:
        words = (word.text for command in service.launch.commands for word in command.words)
        program = " ".join((service.image.text, *words))
        for name, value in service.launch.declared.items():
            users[name, value.line].add(program)
    for service in services:
        declared = service.launch.declared.items()
        shared = {name for name, value in declared if len(users[name, value.line]) > 1}
        yield replace(service, programs=programs_of(service, shared))


def _env_file_uses(files: Sequence[StackFile]) -> Iterator[tuple[str, Value]]:
    for file in files:
        for name, service in file.services.items():
            yield from ((name, use) for use in env_files_of(service))


def _unread(
    files: Sequence[StackFile], env_files: Mapping[str, SourceFile]
) -> Iterator[StackFinding]:
    for name, use in _env_file_uses(files):
        if problem := env_files[use.text].problem:
            fix = "Put it there. Its path starts at the folder of the first stack file."
            keys = ("services", name, "env_file")
            yield rejection(keys, use.line, f"cannot be read: {problem}", fix)


def _mixed_versions(files: Sequence[StackFile]) -> Iterator[StackFinding]:
    first, *others = files
    for file in others:
        if minor_version(file.root) != minor_version(first.root):
            version = file.root.at("version")
            line = version.line if version.exists else file.root.line
            fix = "Give every file the same version, or none any."
            yield rejection(("version",), line, f"differs from that of {first.name}", fix)
