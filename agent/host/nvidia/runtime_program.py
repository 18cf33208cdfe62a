"""Follows a registered runtime, through links and shell wrappers, to NVIDIA's own program.

It only ever passes `--version`, as dockerd itself does every few seconds. A wrapper is run under
`sh -x` and not parsed, so that its conditions and variables mean what they mean to the shell.
"""

import mmap
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agent.host.systemd import unit_file
from agent.util.encoding import read_limited

_CONFIG_VARIABLES = ("NVIDIA_CTK_CONFIG_FILE_PATH", "XDG_CONFIG_HOME")
_NAME = b"NVIDIA Container Runtime"
_VERSION = re.compile(r"^NVIDIA Container Runtime version v?(\d\S*)", re.MULTILINE)
_SHELL = re.compile(r"#!(.*[/ ](?:sh|ash|bash|dash|ksh|zsh)\b.*)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)")
_NOT_CALLS = ("[", "[[", "test", "echo", "printf", "for", "case")
_MAX_SCRIPT_BYTES = 2**18
_MAX_WRAPPERS = 8
_TIMEOUT = 2.0

Environment = Mapping[str, str]


@dataclass(frozen=True)
class Trail:
    """Holds the chain of programs through which a runtime's calls go."""

    programs: tuple[Path, ...]  # the registered one first; empty if it does not exist
    version: str | None = None  # None unless it answers as NVIDIA's runtime does
    # What NVIDIA's program is started with. None if the trail is lost before it.
    environment: Environment | None = None
    is_lasting: bool = True  # it stays the same for as long as its programs do


def places(name: str, environment: Environment) -> list[Path]:
    """Lists every path at which a program of this name is looked for."""
    return [Path(folder, name) for folder in os.get_exec_path(environment)]


def follow(registered: str, environment: Environment) -> Trail:
    """Traces a registered runtime as far as it can towards NVIDIA's own program."""
    program = _find(registered, environment)
    if program is None:
        return Trail(())
    output = _run([str(program), "--version"], environment)[0]
    answer = _VERSION.search(output)
    if answer is None:
        # A wrapper may go round the toolkit for now, as the GPU Operator's does without a driver.
        return Trail((program,), is_lasting=bool(output) and _shell_of(program) is None)
    programs = [program]
    for _ in range(_MAX_WRAPPERS):
        if _is_the_toolkit(programs[-1]):
            return Trail(tuple(programs), answer[1], environment)
        call = _next_call(programs[-1], environment)
        if call is None:
            break
        program, environment = call
        programs.append(program)
    return Trail(tuple(programs), answer[1])


def _find(name: str, environment: Environment) -> Path | None:
    found = shutil.which(name, path=environment.get("PATH"))
    return Path(found) if found else None


def _is_the_toolkit(program: Path) -> bool:
    """Tells whether a program is NVIDIA's runtime itself.

    A wrapper only passes the version on, so it lacks the words that announce it.
    """
    try:
        with (
            program.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            # A script may well have the bare name in a comment.
            return content.find(_NAME + b" version" if content[:2] == b"#!" else _NAME) >= 0
    except (OSError, ValueError):
        return False


def _shell_of(program: Path) -> tuple[list[str], str] | None:
    """Returns the command that runs a shell script, and its code; or None for any other program."""
    try:
        first, _, rest = os.fsdecode(read_limited(program, _MAX_SCRIPT_BYTES)).partition("\n")
    except OSError:
        return None
    shell = _SHELL.match(first)
    return (shell[1].split(), re.sub(r"(?m)(^|\s)#.*", "", rest)) if shell else None


def _next_call(wrapper: Path, environment: Environment) -> tuple[Path, Environment] | None:
    """Finds the program that a shell script hands `--version` to, and the variables it has set."""
    script = _shell_of(wrapper)
    if script is None:
        return None
    shell, code = script
    trace = _run([*shell, "-x", str(wrapper), "--version"], environment)[1]
    if any(f"{name}=" in code and f"{name}=" not in trace for name in _CONFIG_VARIABLES):
        return None  # it chooses a config, but only for other calls than this one
    variables, call = dict(environment), None
    for command in re.findall(r"(?m)^\++ (.+)", trace):
        words = unit_file.words(command)
        _note_variables(words, variables)
        if "--version" in words and words[0] not in _NOT_CALLS:
            named = (_find(word, variables) for word in words[: words.index("--version")])
            if programs := list(filter(None, named)):  # the last, after such as `env` or `nice`
                call = programs[-1], dict(variables)
    return call


def _note_variables(words: list[str], variables: dict[str, str]) -> None:
    if "env" in (Path(word).name for word in words[:2]) and "-i" in words[:3]:
        variables.clear()
    name = None
    for previous, word in zip(["", *words], words, strict=False):
        if assignment := _ASSIGNMENT.fullmatch(word):
            name = assignment[1]
            variables[name] = assignment[2]
        elif previous == "-u" or words[0] == "unset":
            variables.pop(word, None)
        elif name is not None and word != "exec" and not _find(word, variables):
            variables[name] += f" {word}"  # dash traces a value without its quotes
        else:
            name = None


def _run(command: list[str], environment: Environment) -> tuple[str, str]:
    """Returns a command's stdout and stderr. Both are empty if it does not run, or hangs."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT,
            env=environment,
            check=False,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return "", ""
    return result.stdout, result.stderr
