"""Runs as a short-lived child that visits device cgroups and asks the kernel what they allow.

Its arguments are its parent's PID and cgroup folder, then `NODE=MODE,NODE=MODE:FOLDER` for each
visit. It prints a line for each visit: `ok NODE ...`, `frozen`, or `errno N`. It opens no device.
Its stdin is a pipe that only its parent holds open.
"""

import fcntl
import posix as os  # `os` itself, or ctypes for prctl, would cost half as much again to start
import sys

_SIGKILL = 9


def _is_frozen(cgroup: str) -> bool:
    try:
        with open(f"{cgroup}/cgroup.freeze", "rb") as file:
            return file.read(1) == b"1"
    except FileNotFoundError:  # cgroup v1 freezes in another hierarchy
        return False


def _visit(cgroup: str, questions: list[str], home: str) -> str:
    """Enters a cgroup, asks, and leaves at once, as all it does there is charged to the job."""
    asked = [(node, int(mode)) for node, mode in (question.split("=") for question in questions)]
    try:
        if _is_frozen(cgroup):
            return "frozen"
        with (
            open(f"{home}/cgroup.procs", "r+b", buffering=0) as way_out,
            open(f"{cgroup}/cgroup.procs", "r+b", buffering=0) as way_in,
        ):
            way_in.write(b"0")
            allowed = [node for node, mode in asked if os.access(node, mode)]
            way_out.write(b"0")
    except OSError as error:
        return f"errno {error.errno}"
    return " ".join(("ok", *allowed))


def main() -> None:
    """Makes the visits that the arguments name, and prints the answer of each."""
    # A container that pauses during the visit freezes this process, and only SIGKILL ends it.
    # So the kernel is to send that when the pipe closes, as it does at its parent's end.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETSIG, _SIGKILL)
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if os.getppid() != int(sys.argv[1]):
        return
    # Should a container run out of memory during the visit, the visitor goes first.
    with open("/proc/self/oom_score_adj", "wb") as score:
        score.write(b"1000")
    for visit in sys.argv[3:]:
        questions, _, cgroup = visit.partition(":")
        print(_visit(cgroup, questions.split(","), home=sys.argv[2]), flush=True)
    os._exit(0)  # without the interpreter's slow shutdown


if __name__ == "__main__":
    main()
