"""Prints one JSON reading on stdout for each line on stdin.

The line `health` asks for the health signals too. With the argument `wsl`, it asks for nothing but
the list of GPUs. The argument `no-repeats` is from a parent that can fill in what is left out; one
of an earlier release, which may still be running, cannot.
"""

import contextlib
import json
import os
import signal
import sys

import pynvml

from agent.host.nvml_worker.calls import Record
from agent.host.nvml_worker.reader import Reader, failure
from agent.host.nvml_worker.samples import Moment


def main() -> None:
    """Opens NVML, and answers requests until stdin closes.

    If NVML fails to open, it says so once.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when this ends
    # The driver prints warnings to stdout, which must not mix with the readings.
    with open(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            print(json.dumps({"gpus": [], "errors": [failure("init", error)]}), file=replies)
            return
        reader = Reader(wsl="wsl" in sys.argv[1:])
        reported: dict[str, Record] = {}
        for request in sys.stdin:
            reading = reader.read(Moment.now(), with_health=request.strip() == "health")
            if "no-repeats" in sys.argv[1:]:
                reported = _leave_out_repeats(reading, reported)
            print(json.dumps(reading), file=replies)
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _leave_out_repeats(reading: Record, last: dict[str, Record]) -> dict[str, Record]:
    """Puts None for a GPU's processes where each figure is as in the last reading.

    It returns this reading's processes by UUID, which are `last` the next time.
    """
    loads = reading.get("load", {})
    latest = {uuid: load["processes"] for uuid, load in loads.items() if "processes" in load}
    for uuid, processes in latest.items():
        if processes == last.get(uuid):
            loads[uuid]["processes"] = None
    return latest
