"""Calls NVML through a child process, because its calls can hang for good."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent.host.linux import gpu_nodes, procfs
from agent.model.activity import GpuLoad, Load, ProcessLoad
from agent.model.health import Repairs, Signals
from agent.model.snapshot import Gpu, Link, Mig, NvmlReading, SourceFailure
from agent.util.durations import format_duration

# The child runs in /, and must find this very copy of the package.
_START_WORKER = (
    f"import sys; sys.path.insert(0, {str(Path(__file__).parents[3])!r}); "
    "from agent.host.nvml_worker.main import main; main()"
)
_MAX_STUCK_WORKERS = 3
_EXIT_GRACE = 2.0
_CHECK_DRIVER = "Check that `nvidia-smi` works, and look for NVRM lines in `dmesg`."
_SLOW_START = (
    "Idle GPUs can be slow to wake: run nvidia-persistenced, or raise nvml.open_timeout. "
    + _CHECK_DRIVER
)
_CHECK_WINDOWS = (
    "Check that `nvidia-smi` works. WSL takes its driver from Windows: update it there, install "
    "none in Linux, then run `wsl --shutdown`."
)
_WSL_LIBRARIES = "/usr/lib/wsl/lib"
_NOT_SUPPORTED, _NO_FUNCTION, _DRIVER_MISMATCH = 3, 13, 18
_LOST, _RESET_REQUIRED, _UNKNOWN = 15, 16, 999
_FIXES = {  # by NVML's error code
    _NOT_SUPPORTED: "This GPU or driver does not offer it, so it cannot be verified.",
    4: "Run as root.",
    9: "Load the NVIDIA driver (`modprobe nvidia`), or reboot.",
    12: "Install the NVIDIA driver, which provides libnvidia-ml.so.1.",
    _NO_FUNCTION: "This driver is too old to tell. Upgrade it to R470 or later.",
    _DRIVER_MISMATCH: "The driver was upgraded under its loaded module. Drain and reboot.",
}


class _Worker:
    def __init__(self, on_reply: Callable[[], None], wsl: bool) -> None:
        self._wsl = wsl
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # A reply leaves out what is as in the last one.
        self._gpus: tuple[Gpu, ...] = ()
        self._load: Load = {}
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START_WORKER, "wsl" if wsl else "linux", "no-repeats"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=_wsl_environment() if wsl else None,
        )
        threading.Thread(target=self._listen, args=(on_reply,), name="nvml", daemon=True).start()

    @property
    def has_answered(self) -> bool:
        return bool(self._gpus)

    def ask(self, with_health: bool) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # the listener reports its end
            self.process.stdin.write(b"health\n" if with_health else b"\n")
            self.process.stdin.flush()

    def reply(self, timeout: float) -> bytes:
        """Returns the next line, or b"" once the child has ended. Raises queue.Empty on timeout."""
        return self._replies.get(timeout=timeout)

    def parse(self, line: bytes) -> NvmlReading:
        reply = json.loads(line)
        if "gpus" in reply:
            self._gpus = tuple(map(_gpu, reply["gpus"]))
        loads, last = reply.get("load", {}), self._load
        self._load = {uuid: _load(record, last.get(uuid)) for uuid, record in loads.items()}
        return _reading(reply, self._gpus, self._load, self._wsl)

    def retire(self, *, busy: bool) -> None:
        """Ends the child without waiting, as one stuck in the driver can outlive even SIGKILL."""
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        if busy:
            self.process.terminate()
        # SIGKILL comes last, as it has been known to freeze a GPU.
        killer = threading.Timer(_EXIT_GRACE, self.process.kill)
        killer.daemon = True
        killer.start()

    def _listen(self, on_reply: Callable[[], None]) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                self._replies.put(line)
                on_reply()
        self.process.wait()
        self._replies.put(b"")
        on_reply()


class NvmlClient:
    """Reads NVML in two steps: ask with `request`, then `take` the answer.

    NVML stays open until `close`.
    """

    def __init__(
        self, timeout: float, open_timeout: float, on_reply: Callable[[], None] = lambda: None
    ) -> None:
        self._timeout = timeout
        self._open_timeout = open_timeout
        self._on_reply = on_reply
        self._wsl = gpu_nodes.is_wsl()
        self._worker: _Worker | None = None
        self._retired: list[_Worker] = []
        self._failure: NvmlReading | None = None
        self._allowed = 0.0
        self._asked_at = 0.0
        self._deadline: float | None = None  # set while a request is open

    @property
    def is_open(self) -> bool:
        """Tells whether NVML is open, which it also is while a closed child has yet to end."""
        return self._worker is not None or any(w.process.poll() is None for w in self._retired)

    @property
    def is_asked(self) -> bool:
        """Tells whether an answer is still due."""
        return self._deadline is not None

    def request(self, *, with_health: bool = False) -> None:
        """Asks for a reading unless one is due, and starts the child if there is none."""
        if self._deadline is not None:
            return
        self._allowed = self._timeout if self._worker else self._open_timeout
        self._deadline = time.monotonic() + self._allowed
        self._asked_at = procfs.uptime()
        self._retired = [worker for worker in self._retired if worker.process.poll() is None]
        if self._worker is None and len(self._retired) >= _MAX_STUCK_WORKERS:
            self._failure = _failed("Earlier NVML calls are still stuck in the driver.")
            return
        try:
            self._worker = self._worker or _Worker(self._on_reply, self._wsl)
        except OSError as error:
            self._failure = _failed(f"Cannot start the NVML process: {error.strerror}.")
        else:
            self._worker.ask(with_health)

    def take(self, wait: float = 0.0) -> NvmlReading | None:
        """Returns the answer to the open request, or None while it is neither here nor overdue."""
        reading = self._take(wait)
        if reading is None or not self._wsl:
            return reading
        failure = reading.failure and replace(reading.failure, fix=_CHECK_WINDOWS)
        return replace(reading, failure=failure, wsl=True)

    def _take(self, wait: float) -> NvmlReading | None:
        if self._deadline is None:
            return None
        if self._worker is None:
            failure, self._failure, self._deadline = self._failure, None, None
            return failure
        left = self._deadline - time.monotonic()
        try:
            line = self._worker.reply(max(0.0, min(wait, left)))
        except queue.Empty:
            if wait < left:
                return None
            fix = _CHECK_DRIVER if self._worker.has_answered else _SLOW_START
            self.close()
            return _failed(f"NVML did not answer within {format_duration(self._allowed)}.", fix)
        self._deadline = None
        reading = self._worker.parse(line) if line.endswith(b"\n") else _failed("NVML crashed.")
        if not reading.gpus:  # only a new process picks up a new driver
            self.close()
        return replace(reading, asked_at=self._asked_at)

    def release(self) -> None:
        """Closes NVML, unless an answer is still due."""
        if self._deadline is None:
            self.close()

    def close(self) -> None:
        """Tells the child to end, without waiting for it, and abandons any open request."""
        if self._worker is not None:
            self._worker.retire(busy=self._deadline is not None)
            self._retired.append(self._worker)
        self._worker = self._deadline = None


def _wsl_environment() -> dict[str, str]:
    """Adds WSL's library folder, as a Linux driver package would shadow the library of Windows."""
    folders = filter(None, (os.environ.get("LD_LIBRARY_PATH"), _WSL_LIBRARIES))
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(folders)}


def _failed(cause: str, fix: str = _CHECK_DRIVER) -> NvmlReading:
    return NvmlReading(failure=SourceFailure("nvml", cause, fix))


def _gpu(record: dict[str, Any]) -> Gpu:
    record["links"] = tuple(Link(**link) for link in record.get("links", ()))
    if mig := record.get("mig"):
        record["mig"] = Mig(**mig | {"caps": tuple(mig["caps"])})
    return Gpu(**record)


def _load(record: dict[str, Any], last: GpuLoad | None) -> GpuLoad:
    processes = record.pop("processes", {})
    if processes is None:
        assert last is not None
        return GpuLoad(**record, processes=last.processes)
    by_pid = {int(pid): ProcessLoad(**load) for pid, load in processes.items()}
    return GpuLoad(**record, processes=by_pid)


def _signals(record: dict[str, Any]) -> Signals:
    for key in record.keys() & {"remapped_rows", "retired_pages"}:
        record[key] = Repairs(*record[key])
    record["unanswered"] = tuple(record["unanswered"])
    return Signals(**record)


def _reading(reply: dict[str, Any], gpus: tuple[Gpu, ...], load: Load, wsl: bool) -> NvmlReading:
    errors = reply["errors"]
    return NvmlReading(
        gpus=gpus,
        complete=bool(gpus) and all(_only_lists_no_processes(error) for error in errors),
        pids={uuid: tuple(pids) for uuid, pids in reply.get("pids", {}).items()},
        failure=_failure(errors, gpus, wsl),
        lost=tuple(error["index"] for error in errors if _means_lost(error)),
        driver_mismatch=any(error["code"] == _DRIVER_MISMATCH for error in errors),
        load=load,
        signals={uuid: _signals(record) for uuid, record in reply.get("signals", {}).items()},
    )


def _means_lost(error: dict[str, Any]) -> bool:
    """Tells whether an error means a lost GPU, whose lookup often gives Unknown instead of Lost."""
    codes = (_LOST, _RESET_REQUIRED, _UNKNOWN) if error["step"] == "identify" else (_LOST,)
    return error["index"] is not None and error["code"] in codes


def _only_lists_no_processes(error: dict[str, Any]) -> bool:
    """Tells whether an error only means that a GPU lists no processes, or garbles them.

    Some GPUs do that, which says nothing against the enumeration.
    """
    return error["step"] == "processes" and error["code"] in (_NOT_SUPPORTED, _NO_FUNCTION, None)


def _failure(
    errors: list[dict[str, Any]], gpus: tuple[Gpu, ...], wsl: bool
) -> SourceFailure | None:
    steps = {
        "init": "NVML did not start",
        "count": "NVML did not count the GPUs",
        "identify": "GPU {index} did not answer",
        "instances": "GPU {index} did not list its MIG instances",
        "processes": "GPU {index} did not list its processes",
    }
    causes = [f"{steps[error['step']].format(**error)}: {error['text']}." for error in errors]
    if not wsl and any(gpu.minor is None for gpu in gpus):
        causes.append("NVML gives no device numbers here, so reach is unknown.")
    if not causes:
        return None if gpus else SourceFailure("nvml", "NVML found no GPU.", _CHECK_DRIVER)
    code = errors[0]["code"] if errors else _NOT_SUPPORTED
    failing = tuple(error["index"] for error in errors if error["index"] is not None)
    return SourceFailure("nvml", " ".join(causes), _FIXES.get(code, _CHECK_DRIVER), gpus=failing)
