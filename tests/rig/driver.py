"""A pretend NVIDIA driver: the library built from nvml.c, and the scenario that it answers from."""

import hashlib
import os
import platform
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from tests.rig.cache import cached
from tests.rig.process import own_pid, run_on_host
from tests.rig.topology import topology_records, unlinked

SOURCE = Path(__file__).with_name("nvml.c")
LIBRARY = "libnvidia-ml.so.1"
DEFAULT_DIRECTORY = "/etc/fake-nvml"  # Where the library looks when its variable is unset.

PROCESS_LISTS = ("compute", "graphics", "mps")
GPU_PROPERTIES = ("uuid", "minor", "name", "memory", "pci", "mig", "topology", "nvlink")
GPU_CALLS = ("handle", *GPU_PROPERTIES, *PROCESS_LISTS)
CALLS = ("init", "count", *GPU_CALLS)

GPU_IS_LOST = 15
MEMORY_NOT_AVAILABLE = 2**64 - 1
ANY_GPU = -1
HANG = -1


@dataclass(frozen=True)
class FakeGpu:
    uuid: str
    minor: int
    name: str | bytes = "NVIDIA H100 80GB HBM3"
    memory: int = 80 * 2**30
    bus_id: str = ""  # By default it follows from the minor, so that no two are alike.
    mig: bool = False

    def __post_init__(self):
        if not self.bus_id:
            object.__setattr__(self, "bus_id", _bus_id(self.minor))


class _Process(NamedTuple):
    uuid: str
    kind: str
    pid: int
    memory: int
    linger: bool


def make_gpus(n, minors=None):
    """The same `n` GPUs on every call. `minors` numbers their device nodes out of index order."""
    minors = range(n) if minors is None else minors
    return [FakeGpu(_uuid(index), minors[index], bus_id=_bus_id(index)) for index in range(n)]


class Driver:
    """What pynvml sees in a process started with `env`. Changes show at its next call."""

    def __init__(self, directory, gpus, old=False):
        """An `old` driver has the _v2 process lists only, as R470 does."""
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        self.library = Path(shutil.copy(_build_library(old), directory))
        self._scenario = directory / "scenario"
        self._client_lock = directory / "scenario.clients"
        self._client_lock.touch()
        self.env = {"LD_LIBRARY_PATH": str(directory), "FAKE_NVML_SCENARIO": str(self._scenario)}
        self._processes = []
        self._faults = []
        self.set_gpus(gpus)

    def set_gpus(self, gpus):
        """Swap the cards. Processes stay with their UUID; the topology starts afresh."""
        self.gpus = list(gpus)
        self.set_topology(unlinked(len(self.gpus)))

    def set_topology(self, matrix, nvswitch=False, numa=None):
        """Link the GPUs as `nvidia-smi topo -m` would print it. `numa` is each GPU's socket."""
        self._topology = list(topology_records(matrix, nvswitch, numa))
        self._publish()

    def add_process(self, index, pid, kind="compute", memory=2**30, linger=False):
        """List `pid` on a GPU for as long as it exists, or with `linger` even if it does not."""
        assert kind in PROCESS_LISTS, f"{kind!r} is not one of {PROCESS_LISTS}"
        memory = MEMORY_NOT_AVAILABLE if memory is None else memory
        self._processes.append(_Process(self.gpus[index].uuid, kind, pid, memory, linger))
        self._publish()

    def clear_processes(self, pid=None):
        self._processes = [each for each in self._processes if pid not in (None, each.pid)]
        self._publish()

    def fail(self, call, code, index=None):
        """Make `call` return an NVML error code, for one GPU or for all."""
        self._add_faults([call], code, index)

    def hang(self, call, index=None):
        """Make `call` block until the driver is healed or the caller is killed."""
        self._add_faults([call], HANG, index)

    def lose(self, index, code=GPU_IS_LOST):
        """Drop a GPU off the bus: it is still counted, but every call about it fails."""
        self._add_faults(GPU_CALLS, code, index)

    def heal(self):
        """Undo every `fail`, `hang` and `lose`."""
        self._faults = []
        self._publish()

    def clients(self):
        """The PIDs, as they know themselves, of the processes that hold NVML initialised."""
        stat = self._client_lock.stat()
        file_id = f"{os.major(stat.st_dev):02x}:{os.minor(stat.st_dev):02x}:{stat.st_ino}"
        pids = set()
        for line in Path("/proc/locks").read_text().splitlines():
            *_, holder, locked_file, _start, _end = line.split()
            if locked_file == file_id:
                with suppress(FileNotFoundError, ProcessLookupError):  # It has just exited.
                    pids.add(own_pid(holder))
        return pids

    def _add_faults(self, calls, code, index):
        for call in calls:
            assert call in CALLS, f"{call!r} is not one of {CALLS}"
            self._faults.append(f"fault {call} {ANY_GPU if index is None else index} {code}")
        self._publish()

    def _records(self):
        for index, gpu in enumerate(self.gpus):
            name = os.fsdecode(gpu.name)
            yield f"gpu {gpu.uuid} {gpu.minor} {gpu.memory} {gpu.bus_id} {gpu.mig:d} {name}"
            for uuid, kind, pid, memory, linger in self._processes:
                if uuid == gpu.uuid:
                    yield f"process {index} {kind} {pid} {memory} {linger:d}"
        yield from self._topology
        yield from self._faults

    def _publish(self):
        draft = self._scenario.with_suffix(".draft")
        draft.write_bytes(os.fsencode("".join(f"{record}\n" for record in self._records())))
        # The library goes by mtime, and the file system's own clock is too coarse for that.
        now = time.time_ns()
        os.utime(draft, ns=(now, now))
        draft.replace(self._scenario)


def _uuid(index):
    digest = hashlib.sha256(f"gpu {index}".encode()).digest()
    return f"GPU-{UUID(bytes=digest[:16])}"


def _bus_id(slot):
    domain, position = divmod(slot, 8)
    return f"{domain:08X}:{0x18 + 0x12 * position:02X}:00.0"


def _build_library(old):
    flags = ["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", *(["-DOLD_DRIVER"] if old else [])]

    def compile_into(directory):
        run_on_host("gcc", *flags, "-o", directory / LIBRARY, SOURCE)

    inputs = (SOURCE.read_text(), flags, platform.machine(), platform.libc_ver())
    return cached("nvml", inputs, compile_into) / LIBRARY
