"""The middle layer of a node: dockerd and the NVIDIA toolkit, as an operator sets them up."""

import json
import os
from abc import abstractmethod

from rig.images import IMAGES, busybox_archive
from rig.machine import Machine
from rig.toolkit import SWARM_RESOURCE, configure_toolkit, install_toolkit

KIND = "NVIDIA-GPU"
SWARM_PORT = 2377
DOCKER_SETTINGS = {
    # Containers need no network, and the kernel may lack the modules for one.
    "bridge": "none",
    "iptables": False,
    "ip-forward": False,
    "ip-masq": False,
    "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}},
    "default-runtime": "nvidia",
}
if FEATURES := os.environ.get("NODE_FEATURES", "").split():
    DOCKER_SETTINGS["features"] = dict.fromkeys(FEATURES, True)


class Engine(Machine):
    daemon_json = "/etc/docker/daemon.json"

    def __init__(self, gpus, toolkit):
        super().__init__(gpus)
        self._initial_toolkit = toolkit

    def docker(self, *args):
        __tracebackhide__ = True
        return self.run("docker", *args).stdout.strip()

    def docker_release(self):
        """The major version, which dockerd need not run to tell."""
        return int(self.run("dockerd", "--version").stdout.split()[2].partition(".")[0])

    def edit_daemon_json(self, keys=None, /, **more_keys):
        """Set keys, or remove those given as None. In a keyword, `_` stands for `-`."""
        changes = (keys or {}) | {key.replace("_", "-"): value for key, value in more_keys.items()}
        settings = json.loads(self.read(self.daemon_json)) | changes
        kept = {key: value for key, value in settings.items() if value is not None}
        self.write(self.daemon_json, _as_json(kept))

    def advertise(self, values=None, kind=KIND):
        """Offer Swarm these values, by default every GPU's UUID, without the agent's help."""
        if values is None:
            values = [gpu.uuid for gpu in self.driver.gpus]
        self.edit_daemon_json(node_generic_resources=[f"{kind}={value}" for value in values])
        self.restart_docker()

    def set_toolkit(self, version, swarm_resource=SWARM_RESOURCE, mode="auto", reports=None):
        """Applies to new containers. `reports` is a different version for --version to print."""
        configure_toolkit(self._root, version, swarm_resource, mode, reports)

    def init_swarm(self, address="127.0.0.1"):
        listen = f"--listen-addr={address}:{SWARM_PORT}"
        self.docker("swarm", "init", f"--advertise-addr={address}", listen)

    @abstractmethod
    def restart_docker(self):
        """Returns once dockerd answers again."""

    @abstractmethod
    def _start_docker(self):
        """Returns once dockerd answers for the first time."""

    def _add_files(self, root):
        super()._add_files(root)
        install_toolkit(root, self._initial_toolkit)
        settings = root / self.daemon_json.lstrip("/")
        settings.parent.mkdir(parents=True)
        settings.write_text(_as_json(DOCKER_SETTINGS))

    def _boot(self):
        super()._boot()
        self._start_docker()
        self._import_images()

    def _import_images(self):
        archive = self.path("/run/busybox.tar")
        archive.write_bytes(busybox_archive().read_bytes())
        for name, instructions in IMAGES.items():
            changes = [f"--change={instruction}" for instruction in instructions]
            self.docker("import", *changes, "/run/busybox.tar", name)
        archive.unlink()


def _as_json(settings):
    return json.dumps(settings, indent=2) + "\n"
