"""A current node: Debian 13 under systemd, Docker 26, cgroup v2 and the systemd cgroup driver."""

import re
import shutil

from rig.machine import BOOT_SCRIPTS
from rig.rootfs import SUITE, debian_tree
from rig.wait import wait_for
from rig.workloads import Workloads

# They slow the boot, or they configure the kernel, which is the host's.
MASKED_UNITS = (
    "console-getty.service",
    "ldconfig.service",
    "ssh.service",
    "sshd-keygen.service",
    "systemd-binfmt.service",
    "systemd-journal-catalog-update.service",
    "systemd-logind.service",
    "systemd-modules-load.service",
    "systemd-sysctl.service",
    "timers.target",
)


class Node(Workloads):
    def reboot(self, gpus=None):
        """Power off, swap in these cards, and boot from the same disk. Links to nodes are lost."""
        gpus = gpus or self.driver.gpus
        with self._sandbox.kept_mounts() as with_disk:
            self.run("kill", "-RTMIN+4", "1")  # systemd's signal to power off
            self._sandbox.wait_for_end()
            self.driver.set_gpus(gpus)
            self._start_init(*with_disk)
        self.set_gpus(gpus)
        wait_for(self._docker_is_up, "the boot to start Docker", timeout=90)

    def show(self, unit, name):
        """One of a unit's properties. Its InvocationID changes with each start."""
        return self.run("systemctl", "show", "--value", f"--property={name}", unit).stdout.strip()

    def daemon_reloads(self):
        self.run("journalctl", "--sync")
        said = self.run("journalctl", "_PID=1", "--output=cat").stdout
        return len(re.findall(r"^Reloading\.+$", said, re.MULTILINE))

    def restart_docker(self):
        # docker.service allows only three starts a minute.
        self.run("systemctl", "reset-failed", "docker.service", "docker.socket")
        self.run("systemctl", "restart", "docker.service")

    def revoke(self, container):
        scope = f"docker-{self.inspect(container)['Id']}.scope"
        # "closed" leaves /dev/null and its like.
        rules = ("DevicePolicy=closed", "DeviceAllow=")
        self.run("systemctl", "set-property", "--runtime", scope, *rules)

    def _system_tree(self):
        return debian_tree()

    def _add_files(self, root):
        super()._add_files(root)
        (root / "etc/hostname").write_text(f"{self.name}\n")
        units = root / "etc/systemd/system"
        units.mkdir(parents=True)
        for unit in MASKED_UNITS:
            (units / unit).symlink_to("/dev/null")
        if SUITE == "bookworm":
            (root / "usr/local/sbin").mkdir(parents=True)
            shutil.copy(BOOT_SCRIPTS / "runc", root / "usr/local/sbin")

    def _start_init(self, *prefix):
        script = ["sh", BOOT_SCRIPTS / "node.sh", self._directory, self.name]
        self._sandbox.start([*prefix, *script], init_name="systemd")
        wait_for((self._root / "run/systemd/private").exists, "systemd to take commands")

    def _start_docker(self):
        self.run("systemctl", "start", "docker.service")  # Joins the job that the boot began.

    def _docker_is_up(self):
        return self.run("systemctl", "is-active", "docker.service", check=False).returncode == 0


class BareNode(Node):
    """One that has neither the agent nor what python3-venv brings."""

    def _add_files(self, root):
        super()._add_files(root)
        product = self._directory / "product"
        product.unlink()
        product.mkdir()

    def _boot(self):
        super()._boot()
        self.run("sh", "-c", "rm -r /usr/lib/python3.*/ensurepip /usr/share/python-wheels")
