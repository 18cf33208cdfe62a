"""What `install` and `uninstall` share: a list of steps, to take or only to show."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agent.cli.say import say
from agent.errors import AgentError
from agent.host import systemd


@dataclass(frozen=True)
class Step:
    what: str  # completes "Would ..."
    do: Callable[[], object]


def take(steps: Iterable[Step], dry_run: bool) -> None:
    for step in steps:
        say(f"Would {step.what}." if dry_run else f"-> {step.what}")
        if not dry_run:
            step.do()


def require_systemd_and_root(command: str) -> None:
    if not systemd.is_running():
        raise AgentError(
            f"`{command}` deals with systemd units, and systemd does not run here.",
            "Have your init system run `swarm-gpu-agent sync` before dockerd, and "
            "`swarm-gpu-agent run` beside it.",
        )
    if os.geteuid() != 0:
        raise AgentError(f"`{command}` needs root.", "Run it with sudo.")
