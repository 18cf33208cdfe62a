"""Reads what a service tells its programs, by flags and by variables, under one spelling."""

import re
from collections.abc import Collection, Iterator

from agent.stack.records import Command, Option, Program, StackService

_FLAG = re.compile(r"(--?[A-Za-z][\w.:-]{0,60})(?:[= ](.*))?", re.DOTALL)
_VARIABLE = re.compile(r"\w{1,60}")
# Programs put these before a flag's name to make the name of its variable.
_PREFIX = re.compile(r"^(pet|vllm|sglang|nim|llama-arg|option)-")
# Every service that gets one of these is part of the same job.
_ABOUT_NODES = re.compile(r"RAY_|NODES|NODE_RANK|MACHINE")
# Their flags are for a program that runs elsewhere, or not at all.
_RUNS_NOTHING_HERE = {
    *("echo", "printf", "cat", "curl", "wget", "grep", "sed", "pip", "pip3"),
    *("docker", "kubectl", "ssh", "srun", "sbatch"),
}


def image_name(service: StackService) -> str:
    """Returns the last part of its image's name, with the tag, in lower case."""
    return service.image.text.partition("@")[0].rpartition("/")[2].lower()[:256]


def programs_of(service: StackService, shared: Collection[str]) -> tuple[Program, ...]:
    """Returns a program for each of the service's commands, or one for its image's own.

    The variables go with the command that has the most flags, which is taken for the main one.
    Those in `shared` may be meant for another service, and are left out.
    """
    commands = [
        command
        for command in service.launch.commands
        if command.words[0].text.rpartition("/")[2] not in _RUNS_NOTHING_HERE
    ] or [Command(())]
    flags = [dict(_flags(command)) for command in commands]
    main = max(reversed(range(len(commands))), key=lambda at: len(flags[at]))
    flags[main] = dict(_variables(service, shared)) | flags[main]
    image = image_name(service).partition(":")[0]
    return tuple(
        Program(
            frozenset({image, *(word.text.rpartition("/")[2] for word in command.words)}),
            options,
            command.is_conditional,
        )
        for command, options in zip(commands, flags, strict=True)
    )


def _flags(command: Command) -> Iterator[tuple[str, Option]]:
    following = (*(word.text for word in command.words[1:]), "")
    for word, after in zip(command.words, following, strict=False):
        if found := _FLAG.fullmatch(word.text):
            name, value = found.groups()
            if value is None:
                value = "" if _FLAG.fullmatch(after) else after
            yield _spelt(name), Option(name, value.strip(), word.line)


def _variables(service: StackService, shared: Collection[str]) -> Iterator[tuple[str, Option]]:
    for name, value in service.launch.variables.items():
        is_own = name not in shared or _ABOUT_NODES.search(name)
        if _VARIABLE.fullmatch(name) and is_own and value.text:
            yield _PREFIX.sub("", _spelt(name)), Option(name, value.text.strip("'\" "), value.line)


def _spelt(name: str) -> str:
    return name.lstrip("-").lower().replace("_", "-")
