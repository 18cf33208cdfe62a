"""Asks dockerd what it has against a daemon.json beside its flags, without starting it."""

import json
import re
import tempfile
from pathlib import Path

from agent.host.linux import commands, files
from agent.model.daemon_json import parse
from agent.model.setup import Flags, Launch
from agent.util.errors import NoAnswerError

# Before 23.0 there is no --validate. But labels that contradict each other stop dockerd right
# after it has checked the rest of its settings, and before it touches anything.
_CONFLICTING_LABELS = ["swarm-gpu-agent.check=1", "swarm-gpu-agent.check=2"]
_FLAG_IN_USAGE = re.compile(r"^ +(?:-\w, )?--([\w-]+)( \S)?", re.MULTILINE)


def listed_flags(program: str) -> dict[str, bool]:
    """Maps each flag in `dockerd --help` to whether it takes a value.

    The result is empty where dockerd is not installed yet.
    """
    try:
        usage = commands.run(program, "--help").stdout
    except NoAnswerError:
        return {}
    return {name: bool(value) for name, value in _FLAG_IN_USAGE.findall(usage)}


def objection(launch: Launch, text: str) -> str | None:
    """Returns dockerd's reason to reject `text` as its daemon.json.

    The result is None if dockerd accepts it, or offers no way to ask.
    """
    listed = listed_flags(launch.program)
    flags = dict(launch.flags)
    if "validate" in listed:
        flags["validate"] = ("true",)
    elif "label" in listed:
        text, flags = _with_conflicting_labels(text, flags)
    else:
        return None
    try:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".json") as draft:
            draft.write(text)
            draft.flush()
            flags["config-file"] = (draft.name,)
            result = commands.run(launch.program, *_words(flags, listed))
    except OSError as error:
        raise files.write_error(Path(tempfile.tempdir or "/tmp"), error) from None
    except NoAnswerError:  # its message would quote the flags, which can hold a proxy's password
        cause = f"{launch.program} did not say whether it accepts its settings."
        raise NoAnswerError(cause, "Try again.") from None
    if result.returncode == 0 or f"conflict labels for {_CONFLICTING_LABELS[1]}" in result.stderr:
        return None
    words = result.stderr.strip().rpartition(f"{draft.name}: ")[2].removeprefix("Status: ")
    return re.split(r": \(from flag|\n", words)[0] or "dockerd rejects it"


def _with_conflicting_labels(text: str, flags: Flags) -> tuple[str, Flags]:
    """Adds the labels that make dockerd stop.

    They may be in the file or the flags, but not both.
    """
    settings = parse(Path("daemon.json"), text.encode()).settings
    labels = settings.get("labels", "")
    if isinstance(labels, list | None):
        return json.dumps(settings | {"labels": [*(labels or ()), *_CONFLICTING_LABELS]}), flags
    return text, flags | {"label": (*flags.get("label", ()), *_CONFLICTING_LABELS)}


def _words(flags: Flags, takes_value: dict[str, bool]) -> list[str]:
    """Turns flags into arguments.

    Each value is joined to its flag, so none swallows the next flag.
    """
    return [
        f"--{name}={value or ('' if takes_value.get(name) else 'true')}"
        for name, values in flags.items()
        for value in values
    ]
