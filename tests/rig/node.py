"""A current node: Debian 13 under systemd, Docker 26, cgroup v2 and the systemd cgroup driver."""

from tests.rig.machine import BOOT_SCRIPTS
from tests.rig.rootfs import debian_tree
from tests.rig.wait import wait_for
from tests.rig.workloads import Workloads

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

    def _start_init(self):
        script = BOOT_SCRIPTS / "node.sh"
        self._sandbox.start(["sh", script, self._directory, self.name], init_name="systemd")
        wait_for((self._root / "run/systemd/private").exists, "systemd to take commands")

    def _start_docker(self):
        self.run("systemctl", "start", "docker.service")  # Joins the job that the boot began.
