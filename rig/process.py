"""Small tools for processes on the host."""

import shlex
import subprocess
from pathlib import Path


class CommandError(subprocess.CalledProcessError):
    """A failed command whose message includes what it printed."""

    def __str__(self):
        return (
            f"`{shlex.join(self.cmd)}` exited with {self.returncode}\n"
            f"--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"
        )


def checked(result):
    """Return a CompletedProcess that succeeded; raise CommandError for any other."""
    __tracebackhide__ = True
    if result.returncode != 0:
        raise CommandError(result.returncode, result.args, result.stdout, result.stderr)
    return result


def run_on_host(*argv):
    """Run a command that must succeed, and return its stripped output."""
    result = subprocess.run(
        [str(word) for word in argv], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    return checked(result).stdout.strip()


def own_pid(host_pid):
    """The PID by which a process knows itself, which differs in a PID namespace."""
    status = Path(f"/proc/{host_pid}/status").read_text().splitlines()
    return next(int(line.split()[-1]) for line in status if line.startswith("NSpid:"))
