"""Runs other programs, always with a deadline."""

import os
import subprocess

from agent.util.errors import NoAnswerError

# Programs that speak sd_notify would otherwise report to systemd in the agent's name.
_PRIVATE_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


def run(*argv: str, timeout: float = 10.0) -> subprocess.CompletedProcess[str]:
    """Runs a program in the C locale, and returns its output whatever its exit status.

    Raises NoAnswerError if the program cannot start, or does not finish in time.
    """
    environment = {k: v for k, v in os.environ.items() if k not in _PRIVATE_VARIABLES}
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            env=environment | {"LC_ALL": "C"},
            check=False,
        )
    except OSError as error:
        cause = f"Cannot run {argv[0]}: {error.strerror}."
        raise NoAnswerError(cause, "Check that it is installed.") from None
    except subprocess.TimeoutExpired:
        cause = f"`{' '.join(argv)}` did not finish in {timeout:.0f}s."
        raise NoAnswerError(cause, "Run it by hand to see why.") from None
