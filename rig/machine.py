"""The bottom layer of a node: a throwaway Linux system with commands, files and GPUs."""

import shutil
import subprocess
import sysconfig
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from rig.driver import (
    CONTROL_MINOR,
    CUDA_LIBRARY,
    DEFAULT_DIRECTORY,
    LIBRARY,
    NVIDIA_MAJOR,
    OTHER_UVM_MAJOR,
    UVM,
    Driver,
)
from rig.process import checked, own_pid
from rig.product import product_layer
from rig.sandbox import Sandbox

BOOT_SCRIPTS = Path(__file__).with_name("boot_scripts")


class Machine(ABC):
    """A context manager: it boots on entry and is gone without trace on exit."""

    def __init__(self, gpus):
        self._initial_gpus = gpus

    def __enter__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="swarm-node-"))
        self.name = self._directory.name.replace("_", "0")  # It doubles as the host name.
        self._sandbox = Sandbox(self.name, log=self._directory / "boot.log")
        try:
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception):
        self._sandbox.stop()
        shutil.rmtree(self._directory)

    @property
    def init_pid(self):
        """The host's PID for the node's PID 1."""
        return self._sandbox.init_pid

    def limit(self, memory, pids):
        """Bound the node's bytes and processes, where the host's cgroups have those controllers."""
        limits = {"memory.limit_in_bytes": memory, "memory.max": memory, "pids.max": pids}
        for cgroup in self._sandbox.cgroups.values():
            for name, value in limits.items():
                if (cgroup / name).exists():
                    (cgroup / name).write_text(str(value))

    def popen(self, *argv, env=None, user=None, **options):
        """Start a command that ends with the node at the latest. Options are those of Popen."""
        options = {"stdin": subprocess.DEVNULL, "text": True, **options}
        return self._sandbox.popen(argv, env, user, **options)

    def pid_of(self, process):
        """The node's PID for a process from `popen`, whose own `pid` is the host's."""
        return own_pid(process.pid)

    def run(self, *argv, check=True, timeout=60, env=None, user=None, input=None):
        __tracebackhide__ = True
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = [str(word) for word in argv]
        with self.popen(*argv, env=env, user=user, **pipes) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            except subprocess.TimeoutExpired as error:
                error.cmd = argv  # Without the commands that enter the node.
                raise
            finally:
                process.kill()
        result = subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
        return checked(result) if check else result

    def path(self, path):
        """Where the host sees one of the node's files. Do not `resolve()` the result."""
        # The node follows its own links: from here, an absolute one would lead to the host's file.
        target = self.run("realpath", "--canonicalize-missing", path).stdout.strip()
        return self._root / target.lstrip("/")

    def read(self, path):
        return self.path(path).read_text()

    def write(self, path, text):
        file = self.path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def set_gpus(self, gpus):
        """Swap the cards in the driver, and make the device nodes that they need."""
        self.driver.set_gpus(gpus)
        nodes = {}
        if not any(gpu.wsl for gpu in gpus):
            nodes["/dev/nvidiactl"] = (NVIDIA_MAJOR, CONTROL_MINOR)
            nodes[UVM] = (self.driver.uvm_major, 0)
        for more in (*(gpu.own_node() for gpu in gpus), *self.driver.devices().values()):
            nodes |= more
        script = [f"mkdir -p /dev/char {' '.join({str(Path(path).parent) for path in nodes})}"]
        for path, (major, minor) in nodes.items():
            mode = 444 if "nvidia-caps" in path else 666
            script.append(f"[ -e {path} ] || mknod -m {mode} {path} c {major} {minor}")
            # systemd finds a container's devices by these links, which udev makes on a real host.
            script.append(f"ln -sf ..{path.removeprefix('/dev')} /dev/char/{major}:{minor}")
        self.run("sh", "-ec", "\n".join(script))

    def reload_uvm(self, major=OTHER_UVM_MAJOR):
        """Give /dev/nvidia-uvm another major, as a reboot can. An earlier CDI spec is now stale."""
        self.driver.uvm_major = major
        self.run("rm", "-f", UVM)
        self.set_gpus(self.driver.gpus)

    @property
    def _root(self):
        return Path(f"/proc/{self.init_pid}/root")

    def _boot(self):
        """Lay out the directory that the boot scripts expect, and start from it."""
        self.driver = Driver(self._directory / "driver", self._initial_gpus)
        (self._directory / "scratch").mkdir()
        (self._directory / "system").symlink_to(self._system_tree())
        (self._directory / "product").symlink_to(product_layer(self._system_tree()))
        self._add_files(self._directory / "files")
        self._start_init()
        self.set_gpus(self._initial_gpus)

    def _add_files(self, root):
        """Write the files that the node has from its first moment."""
        libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
        libraries.mkdir(parents=True)
        for library in (LIBRARY, CUDA_LIBRARY):
            (libraries / library).symlink_to(f"{DEFAULT_DIRECTORY}/{library}")

    @abstractmethod
    def _system_tree(self):
        """The root file system that the node starts as a copy of."""

    @abstractmethod
    def _start_init(self):
        """Start the sandbox."""
