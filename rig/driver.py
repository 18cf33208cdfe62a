"""A pretend NVIDIA driver: the libraries of nvml.c and cuda.c, and the scenario behind them."""

import hashlib
import os
import platform
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from rig import health
from rig.cache import cached
from rig.process import own_pid, run_on_host
from rig.topology import ancestor_records, link_ends, unlinked
from rig.work import Timeline

SOURCES = Path(__file__).parent
LIBRARY = "libnvidia-ml.so.1"
CUDA_LIBRARY = "libcuda.so.1"
DEFAULT_DIRECTORY = "/etc/fake-nvml"  # Where the library looks when its variable is unset.

PROCESS_LISTS = ("compute", "graphics", "mps")
GPU_PROPERTIES = ("uuid", "minor", "name", "memory", "pci", "mig", "topology", "nvlink")
LOAD_CALLS = ("utilization", "samples", "video", "video_samples", "process_samples")
GPU_CALLS = ("handle", *GPU_PROPERTIES, "instances", *PROCESS_LISTS, *LOAD_CALLS, "health")
CALLS = ("init", "count", *GPU_CALLS)

NOT_SUPPORTED = 3
GPU_IS_LOST = 15
NO_INSTANCE = 2**32 - 1
MEMORY_NOT_AVAILABLE = 2**64 - 1
ANY_GPU = -1
HANG = -1


NVIDIA_MAJOR = 195
CONTROL_MINOR = 255
# The real ones are dynamic. These are reserved for local use, so that no driver is behind them.
CAPS_MAJOR, DXG_MAJOR, UVM_MAJOR, OTHER_UVM_MAJOR = 120, 121, 122, 123
UVM = "/dev/nvidia-uvm"
H100_SLICES = {"3g.40gb": (2, 40), "2g.20gb": (3, 20), "1g.10gb": (9, 10)}  # first GI, and GiB


@dataclass(frozen=True)
class FakeInstance:
    uuid: str
    slot: int
    gpu_instance: int
    compute_instance: int = 0
    profile: str = "1g.10gb"
    memory: int = 10 * 2**30


@dataclass(frozen=True)
class FakeGpu:
    uuid: str
    minor: int
    name: str | bytes = "NVIDIA H100 80GB HBM3"
    memory: int = 80 * 2**30
    bus_id: str = ""  # By default it follows from the minor, so that no two are alike.
    mig: bool = False
    instances: tuple[FakeInstance, ...] = ()
    unsupported: tuple[str, ...] = ()  # Calls that it answers with NotSupported.
    wsl: bool = False

    def __post_init__(self):
        if not self.bus_id:
            object.__setattr__(self, "bus_id", _bus_id(self.minor))

    def devices(self):
        """For the UUID of each thing that can compute, its nodes as {path: (major, minor)}."""
        if self.wsl:
            return {self.uuid: {"/dev/dxg": (DXG_MAJOR, 0)}}
        if not self.mig:
            return {self.uuid: self.own_node()}
        return {each.uuid: self.own_node() | self._caps(each) for each in self.instances}

    def own_node(self):
        return {} if self.wsl else {f"/dev/nvidia{self.minor}": (NVIDIA_MAJOR, self.minor)}

    def _caps(self, instance):
        of_gpu_instance = 3 + 9 * (15 * self.minor + instance.gpu_instance)
        minors = (of_gpu_instance, of_gpu_instance + 1 + instance.compute_instance)
        return {f"/dev/nvidia-caps/nvidia-cap{minor}": (CAPS_MAJOR, minor) for minor in minors}


class _Process(NamedTuple):
    uuid: str
    kind: str
    pid: int
    memory: int
    linger: bool
    instance_ids: tuple[int, int]


def make_gpus(n, minors=None):
    """The same `n` GPUs on every call. `minors` numbers their device nodes out of index order."""
    minors = range(n) if minors is None else minors
    return [FakeGpu(_uuid(index), minors[index], bus_id=_bus_id(index)) for index in range(n)]


def split(gpu, *profiles):
    """The GPU in MIG mode, with an instance for each profile, numbered as on a real H100."""
    instances = []
    for slot, profile in enumerate(profiles):
        first, gibibytes = H100_SLICES[profile]
        gpu_instance = first + profiles[:slot].count(profile) - 2 * (profiles.count(profile) > 4)
        uuid = _uuid(f"{gpu.uuid} {gpu_instance}").replace("GPU", "MIG")
        instances.append(FakeInstance(uuid, slot, gpu_instance, 0, profile, gibibytes * 2**30))
    return replace(gpu, mig=True, instances=tuple(instances))


def under_wsl(gpu):
    unsupported = ("minor", "mig", "topology", "nvlink", "samples", "process_samples")
    return replace(gpu, wsl=True, unsupported=unsupported)


def as_gb10(gpu):
    """It shares the CPU's memory, and gives no figure for it."""
    return replace(gpu, name="NVIDIA GB10", unsupported=("memory", "mig", "nvlink"))


def as_jetson(gpu):
    unsupported = ("minor", "memory", "pci", "mig", "topology", "nvlink", *PROCESS_LISTS)
    uuid = gpu.uuid.removeprefix("GPU-")
    return replace(gpu, uuid=uuid, name="Orin (nvgpu)", unsupported=unsupported + LOAD_CALLS)


class Driver:
    """What pynvml and CUDA see in a process started with `env`. Changes show at its next call."""

    def __init__(self, directory, gpus, old=False, early_r535=False):
        """An `old` driver has only R470's _v2 process lists. Early R535 has 32-byte records."""
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        self.library = directory / LIBRARY
        self.install_library(old, early_r535)
        self._scenario = directory / "scenario"
        self._client_lock = directory / "scenario.clients"
        self._client_lock.touch()
        self._cuda_library = directory / CUDA_LIBRARY
        self._install_cuda()
        self._cuda_journal = directory / "scenario.cuda"
        self._cuda_journal.write_text("")
        self._cuda_journal.chmod(0o666)
        self.uvm_major = UVM_MAJOR
        self._health = defaultdict(dict)  # By UUID, the groups that differ from a healthy GPU's.
        self.env = {"LD_LIBRARY_PATH": str(directory), "FAKE_NVML_SCENARIO": str(self._scenario)}
        self._processes = []
        self._faults = []
        self._timeline = Timeline()
        self._costs_charged = False
        self.set_gpus(gpus)

    def install_library(self, old=False, early_r535=False):
        """As a package upgrade does: a process that has loaded the earlier one keeps it."""
        defines = ["-DOLD_DRIVER"] * old + ["-DEARLY_R535"] * early_r535
        _replace_library(self.library, _build_library("nvml", defines))

    def devices(self):
        """What `FakeGpu.devices` gives, for the whole node."""
        return {uuid: nodes for gpu in self.gpus for uuid, nodes in gpu.devices().items()}

    def set_gpus(self, gpus):
        """Swap the cards. Processes and health stay with their UUID; the topology starts afresh."""
        self.gpus = list(gpus)
        self.set_topology(unlinked(len(self.gpus)))

    def set_topology(self, matrix, nvswitch=False, numa=None):
        """Link the GPUs as `nvidia-smi topo -m` would print it. `numa` is each GPU's socket."""
        self._ancestors = list(ancestor_records(matrix, numa))
        self._links = {index: link_ends(row, nvswitch) for index, row in enumerate(matrix)}
        self._publish()

    def add_process(self, index, pid, kind="compute", memory=2**30, linger=False, instance=None):
        """List `pid` on a GPU for as long as it exists, or with `linger` even if it does not.

        It holds its memory and sleeps, until `set_work` or `burst`.
        """
        assert kind in PROCESS_LISTS, f"{kind!r} is not one of {PROCESS_LISTS}"
        memory = MEMORY_NOT_AVAILABLE if memory is None else memory
        ids = (instance.gpu_instance, instance.compute_instance) if instance else (NO_INSTANCE,) * 2
        self._processes.append(_Process(self.gpus[index].uuid, kind, pid, memory, linger, ids))
        self._publish()

    def clear_processes(self, pid=None):
        self._processes = [each for each in self._processes if pid not in (None, each.pid)]
        self._publish()

    def set_work(self, pid, percent, kind="compute", index=None):
        """Keep a listed process at steady work, on one of its GPUs or on all. 0 puts it to sleep.

        `kind` is compute, encode or decode, and the work replaces whatever it did before.
        """
        for uuid in self._gpus_of(pid, index):
            self._timeline.set_work(uuid, pid, percent, kind)
        self._publish()

    def burst(self, pid, kind="compute", index=None):
        """Have a listed process work for an instant, which shows in one sample."""
        for uuid in self._gpus_of(pid, index):
            self._timeline.burst(uuid, pid, kind)
        self._publish()

    def skip(self, seconds):
        """Let time pass at once, for the library alone."""
        self._timeline.skip(seconds)
        self._publish()

    def step_clock(self, seconds):
        """Shift the stamps of the samples to come, as setting the wall clock does."""
        self._timeline.step_clock(seconds)
        self._publish()

    def set_health(self, index, **groups):
        """Change the readings of one GPU, or with None of all. `rig.health` lists the groups."""
        if groups.get("cuda") == health.MISSING:
            assert index is None, "a node has one library for all its GPUs"
            # An empty file fails to load too, and keeps the loader from a real library.
            _replace_library(self._cuda_library, os.devnull)
            del groups["cuda"]
        for gpu in self.gpus if index is None else [self.gpus[index]]:
            self._health[gpu.uuid] = health.merge(self._health[gpu.uuid], groups)
        self._publish()

    def clear_health(self):
        """Undo every `set_health`."""
        self._health.clear()
        self._install_cuda()
        self._publish()

    def cuda_calls(self):
        """Every step that CUDA was asked for so far, failed ones too, as (step, UUID).

        The steps are init, once for each visible device; context; allocate; and release.
        """
        return [tuple(line.split()) for line in self._cuda_journal.read_text().splitlines()]

    def charge_costs(self):
        """Make each call burn as much of its caller's CPU time as the real one, for benchmarks."""
        self._costs_charged = True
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

    def _install_cuda(self):
        _replace_library(self._cuda_library, _build_library("cuda"))

    def _gpus_of(self, pid, index):
        uuids = {each.uuid for each in self._processes if each.pid == pid}
        if index is not None:
            uuids &= {self.gpus[index].uuid}
        assert uuids, f"PID {pid} is not listed there: call add_process first"
        return uuids

    def _add_faults(self, calls, code, index):
        for call in calls:
            assert call in CALLS, f"{call!r} is not one of {CALLS}"
            self._faults.append(f"fault {call} {ANY_GPU if index is None else index} {code}")
        self._publish()

    def _records(self):
        for index, gpu in enumerate(self.gpus):
            name = os.fsdecode(gpu.name)
            yield f"gpu {gpu.uuid} {gpu.minor} {gpu.memory} {gpu.bus_id} {gpu.mig:d} {name}"
            yield health.record(index, self._health[gpu.uuid])
            for each in gpu.instances:
                ids = f"{each.slot} {each.uuid} {each.gpu_instance} {each.compute_instance}"
                yield f"instance {index} {ids} {each.memory} {name} MIG {each.profile}"
            for call in gpu.unsupported:
                yield f"fault {call} {index} {NOT_SUPPORTED}"
            for uuid, kind, pid, memory, linger, (gi, ci) in self._processes:
                if uuid == gpu.uuid:
                    yield f"process {index} {kind} {pid} {memory} {linger:d} {gi} {ci}"
            for peer in health.ports(self._health[gpu.uuid], self._links.get(index, [])):
                yield f"link {index} {peer}"
        yield from self._ancestors
        yield f"uvm {self.uvm_major}"
        yield from self._faults
        yield from self._timeline.records([gpu.uuid for gpu in self.gpus])
        yield f"costs {self._costs_charged:d}"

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


def _replace_library(path, source):
    Path(shutil.copyfile(source, path.with_suffix(".draft"))).replace(path)


def _build_library(name, defines=()):
    flags = ["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", *defines]

    def compile_into(directory):
        run_on_host("gcc", *flags, "-o", directory / "library.so", SOURCES / f"{name}.c")

    sources = [SOURCES / "scenario.c", *sorted(SOURCES.glob(f"{name}*.c"))]
    inputs = (*map(Path.read_text, sources), flags, platform.machine(), platform.libc_ver())
    return cached(name, inputs, compile_into) / "library.so"
