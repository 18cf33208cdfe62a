"""Describes this installation of the agent: its command, and the files that come with it."""

import functools
import os
import sys
from pathlib import Path

from agent.host.systemd import unit_file
from agent.model.places import DAEMON_UNIT, UNIT_DIGEST, UNITS_FOLDER
from agent.util.errors import AgentError

PACKAGE = Path(__file__).parents[1]
_COMMAND = "swarm-gpu-agent"


@functools.cache
def version() -> str:
    """Returns the number of this release, which pyproject.toml alone sets."""
    from importlib import metadata  # slow to import, and `status` needs the rest of this file

    return metadata.version(_COMMAND)


def shipped(name: str) -> str:
    """Returns the text of a file that ships with the agent.

    A wheel holds such files in the package, and a clone at its top.
    """
    in_wheel = PACKAGE / "shipped" / name
    return (in_wheel if in_wheel.exists() else PACKAGE.parent / name).read_text()


def command(*preferred: str | None) -> Path:
    """Returns the path of the agent's command.

    That is the first of the `preferred` names that leads to it, else the name by which it was
    called. A link is not followed, so that an upgrade can switch it without changing the units.
    """
    called = Path(os.path.abspath(sys.argv[0]))
    if called.suffix == ".py":  # python -m agent
        import sysconfig  # slow to import, and `status` needs the rest of this file

        called = Path(sysconfig.get_path("scripts"), _COMMAND)
    if not called.is_file():
        raise AgentError(
            f"There is no {called}.", f"Install the agent with pip, and run {_COMMAND}."
        )
    names = (Path(name) for name in preferred if name)
    return next((name for name in names if name.resolve() == called.resolve()), called)


def daemon_command_line(folder: Path = UNITS_FOLDER) -> list[str]:
    """Returns the command with which the installed unit starts the daemon, or [] without one."""
    drop_ins = (folder / f"{DAEMON_UNIT}.d").glob("*.conf")
    starts = unit_file.exec_starts(unit_file.with_drop_ins(folder / DAEMON_UNIT, drop_ins))
    if not starts or not (folder / DAEMON_UNIT).exists():
        return []
    return [word.replace("%%", "%") for word in unit_file.words(starts[-1].value)]


def was_installed() -> bool:
    """Tells whether `install` wrote the daemon's unit. If so, it also left a config file."""
    settings = unit_file.settings([UNITS_FOLDER / DAEMON_UNIT])
    return any(setting.value.startswith(f"{UNIT_DIGEST}=") for setting in settings)


def is_run_by(pid: int, config_file: Path) -> bool:
    """Tells whether a process has this very code, and started after the config last changed."""
    from agent.host.linux import procfs  # slow to import, and `status` needs the rest of this file

    inputs = [path for path in (Path(__file__), config_file) if path.exists()]
    try:
        python, started_at = procfs.command_line(pid)[0], procfs.started_at(pid)
    except procfs.GONE:
        return False
    same_environment = Path(python).parent == Path(sys.executable).parent
    return same_environment and all(path.stat().st_ctime < started_at for path in inputs)
