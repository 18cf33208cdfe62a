"""Processes with a PID of the test's choosing. It is chosen in the node's PID namespace alone."""

import subprocess
from contextlib import contextmanager

# clone3's arguments are flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls,
# set_tid and set_tid_size.
_SCRIPT = """
import ctypes, os, signal, sys
wanted, cgroup = ctypes.c_int(int(sys.argv[1])), sys.argv[2]
choice = (ctypes.addressof(wanted), 1) if wanted.value else (0, 0)
arguments = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, *choice)
pid = ctypes.PyDLL(None, use_errno=True).syscall(435, arguments, ctypes.sizeof(arguments))
if pid == 0:
    os.execvp("sleep", ["sleep", "infinity"])
if pid < 0:
    sys.exit(os.strerror(ctypes.get_errno()))
try:
    with open(f"/sys/fs/cgroup/{cgroup}/cgroup.procs", "w") as members:
        members.write(str(pid))
    print(pid, flush=True)
    sys.stdin.read()
finally:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
"""


@contextmanager
def process_in(node, container, pid=0):
    """Yields the PID of an idle process in a container's cgroup. Afterwards that PID is free."""
    cgroup = f"system.slice/docker-{container}.scope"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with node.popen("python3", "-IS", "-c", _SCRIPT, pid, cgroup, **pipes) as parent:
        line = parent.stdout.readline()
        assert line, f"no process with PID {pid}: {parent.stderr.read()}"
        yield int(line)
