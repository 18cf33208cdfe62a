"""Runs the agent's command line in a process that is forked with its libraries already imported.

Importing them is most of a short command's time. The tests on nodes start the installed program.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_STREAMS = ("stdin", "stdout", "stderr")
_TIMEOUT = 60
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "agent.cli.main", "agent.daemon.main", "rich.table"])


def run_agent(*arguments, env=None, cwd=None, stdin=""):
    """Returns what `subprocess.run` would for `python -m agent`, with the output as text."""
    arguments = [str(argument) for argument in arguments]
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in _STREAMS]
        files[0].write_text(stdin)
        given = (arguments, dict(os.environ if env is None else env), cwd or os.getcwd(), files)
        process = _PROCESSES.Process(target=_become_agent, args=given)
        process.start()
        process.join(_TIMEOUT)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(arguments, _TIMEOUT)
        output = (file.read_text() for file in files[1:])
        return subprocess.CompletedProcess(arguments, process.exitcode, *output)


def _become_agent(arguments, env, cwd, files):
    for number, file in enumerate(files):
        os.dup2(os.open(file, os.O_RDWR | os.O_CREAT), number)
    sys.stdin = os.fdopen(0)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = ["agent", *arguments]
    runpy.run_module("agent", run_name="__main__")
