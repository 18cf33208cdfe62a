"""Starts CUDA in the trial's container and, if it fails there, on the host for comparison."""

import contextlib
import itertools
import os
import stat
from dataclasses import replace
from pathlib import Path

from agent.config import schema
from agent.doctor import trial_container, trial_image
from agent.doctor.records import CudaTrial, NotTried, UvmMajors
from agent.doctor.rules.trial_cuda import is_failure
from agent.gpus import cuda
from agent.host.linux.gpu_nodes import registered_majors
from agent.host.nvidia.cuda import Probe
from agent.model.health import CudaOutcome
from agent.model.snapshot import Container
from agent.util.errors import NoAnswerError

_DEADLINE = 20  # seconds; without persistence mode, the driver first has to wake the GPU
_TIME_TO_DIE = 4  # SIGKILL comes halfway
_MOST_FOLDERS = 5000
_MOST_WORDS = 200


def start_cuda(settings: schema.Docker, container: Container, gpu: str) -> CudaTrial | NotTried:
    """Starts CUDA in a trial container that has been given `gpu`. It makes no context."""
    # Both are read first: the container ends by itself, and on the host CUDA mends its own nodes.
    root = Path(f"/proc/{container.pid}/root")
    uvm = UvmMajors(_uvm_major(root), _uvm_major(Path("/")), registered_majors().get("nvidia-uvm"))
    has_libcuda = _has_libcuda(root)
    try:
        output = trial_container.run_in(settings, container, trial_image.START_CUDA, _DEADLINE)
    except NoAnswerError as error:
        return NotTried(error.cause)
    inside = CudaOutcome("timeout") if output is None else cuda.parse(output)
    if output is not None and inside.step == "crash":
        last_line = output.strip().rpartition("\n")[2][:_MOST_WORDS].rstrip(".") or "no output"
        return NotTried(f"The test gave no answer there: {last_line}.")
    tried = CudaTrial(inside, uvm, has_libcuda)
    # Beside a test that hangs, a second would only hang too.
    return _with_host(tried, gpu) if is_failure(inside) and not tried.hung else tried


def _with_host(tried: CudaTrial, gpu: str) -> CudaTrial:
    """Adds how the same test ends on the host."""
    try:
        probe = Probe(gpu, "init", _DEADLINE, on_end=lambda: None)
    except OSError:
        return tried
    if (output := probe.wait(_DEADLINE)) is not None:
        return replace(tried, on_host=cuda.parse(output))
    probe.stop()
    stuck_pid = probe.pid if probe.wait(_TIME_TO_DIE) is None else None
    return replace(tried, on_host=CudaOutcome("timeout"), stuck_pid=stuck_pid)


def _uvm_major(root: Path) -> int | None:
    with contextlib.suppress(OSError):
        node = (root / "dev/nvidia-uvm").stat()
        if stat.S_ISCHR(node.st_mode):
            return os.major(node.st_rdev)
    return None


def _has_libcuda(root: Path) -> bool:
    """Tells whether the toolkit has put a libcuda anywhere in the container."""
    for folder, folders, files in itertools.islice(os.walk(root), _MOST_FOLDERS):
        if any(name.startswith("libcuda.so") for name in files):
            return True
        if folder == str(root):
            folders[:] = set(folders) - {"dev", "proc", "sys"}
    return False
