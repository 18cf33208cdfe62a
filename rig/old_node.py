"""An old node: the host's own dockerd (20.10 on Debian 12), cgroup v1, cgroupfs and no systemd."""

import itertools
from pathlib import Path

from rig.machine import BOOT_SCRIPTS, NVIDIA_MAJOR
from rig.wait import wait_for
from rig.workloads import Workloads

DEVICES_HIERARCHY = Path("/sys/fs/cgroup/devices")
DOCKERD_LOG = "/run/dockerd.log"


class OldNode(Workloads):
    daemon_json = "/etc/dockerd/settings.json"  # Found only through dockerd's --config-file.

    def restart_docker(self):
        self._dockerd.terminate()
        self._dockerd.wait(timeout=60)
        self._start_docker()

    def revoke(self, container):
        deny = DEVICES_HIERARCHY / "docker" / self.inspect(container)["Id"] / "devices.deny"
        # The kernel takes away only a rule that matches exactly, so a wildcard would do nothing.
        for gpu in self.driver.gpus:
            self.write(deny, f"c {NVIDIA_MAJOR}:{gpu.minor} rwm")

    def _system_tree(self):
        return Path("/")

    def _start_init(self):
        unshare = ["unshare", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--kill-child"]
        script = ["sh", BOOT_SCRIPTS / "old_node.sh", self._directory, self.name]
        mounts = [(cgroup, mount) for mount, cgroup in self._sandbox.cgroups.items()]
        self._sandbox.start([*unshare, *script, *itertools.chain(*mounts)], init_name="sleep")

    def _start_docker(self):
        with self.path(DOCKERD_LOG).open("w") as log:
            config = ("--config-file", self.daemon_json)
            self._dockerd = self.popen("dockerd", *config, stdout=log, stderr=log)
        wait_for(self._docker_answers, "dockerd to start")

    def _docker_answers(self):
        assert self._dockerd.poll() is None, f"dockerd exited:\n{self.read(DOCKERD_LOG)}"
        return self.run("docker", "version", check=False).returncode == 0
