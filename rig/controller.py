"""An Ansible controller on the host, which reaches each node by SSH as a user with sudo."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from rig.process import run_on_host
from rig.product import REPOSITORY, clone_with_version, wheelhouse
from rig.rootfs import debian_tree
from rig.wait import wait_for

USER = "ops"
RECAP = re.compile(
    r"^(\S+) +: ok=\d+ +changed=(\d+) +unreachable=(\d+) +failed=(\d+)", re.MULTILINE
)


@dataclass
class Run:
    returncode: int
    output: str

    @property
    def text(self):
        """Without the breaks that Ansible puts in long lines."""
        return " ".join(self.output.split())

    @property
    def changed(self):
        return {host for host, changed, _, _ in RECAP.findall(self.output) if int(changed)}

    @property
    def failed(self):
        return {host for host, _, *bad in RECAP.findall(self.output) if any(map(int, bad))}


class Controller:
    def __init__(self, directory, managers, workers, cache):
        """`managers` and `workers` map inventory names to nodes. Those with GPUs are gpu_nodes.

        Controllers that share a `cache` build each wheel once.
        """
        self._directory = directory
        nodes = managers | workers
        for key in ("user_key", "host_key"):
            run_on_host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key)
        (directory / "known_hosts").write_text(f"* {(directory / 'host_key.pub').read_text()}")
        (directory / "ssh_config").write_text("".join(map(self._ssh_host, nodes.items())))
        for node in nodes.values():
            self._start_sshd(node)
        self._hosts = {name: {} for name in nodes}
        self._everyone = {
            "ansible_user": USER,
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_ssh_common_args": f"-F {directory}/ssh_config",
            "swarm_gpu_agent_cache": str(cache),
        }
        self._groups = {
            "swarm_managers": {"hosts": dict.fromkeys(managers)},
            "gpu_nodes": {"hosts": {name: None for name in nodes if nodes[name].driver.gpus}},
        }

    def set(self, host=None, **variables):
        """Puts variables in the inventory, for one host or for all. They go without the prefix."""
        (self._hosts[host] if host else self._everyone).update(_prefixed(variables))

    def add_dead_gpu_node(self, name):
        self._hosts[name] = {"ansible_ssh_common_args": "-o ProxyCommand=false"}
        self._groups["gpu_nodes"]["hosts"][name] = None

    def play(self, playbook, *options, check=True, **variables):
        """The variables count for this run alone."""
        __tracebackhide__ = True
        everyone = {"hosts": self._hosts, "vars": self._everyone | _prefixed(variables)}
        inventory = self._directory / "inventory.json"
        inventory.write_text(json.dumps(self._groups | {"all": everyone}))
        argv = [
            *(Path(sys.executable).with_name("ansible-playbook"), playbook, *options),
            f"--inventory={inventory}",
        ]
        environment = {
            "ANSIBLE_HOME": f"{self._directory}/home",
            "ANSIBLE_CONFIG": str(REPOSITORY / "ansible/ansible.cfg"),
            # Short, as a socket's path must be. The connections end with their nodes.
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self._directory),
            "ANSIBLE_NOCOLOR": "1",
            "LC_ALL": "C.UTF-8",
            "PIP_FIND_LINKS": str(wheelhouse(debian_tree())),
            "PIP_NO_INDEX": "1",
        }
        result = subprocess.run(
            argv,
            cwd=REPOSITORY / "ansible",
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        print(result.stdout)  # pytest shows this if the test fails
        assert result.returncode == 0 or not check, f"{playbook} failed"
        return Run(result.returncode, result.stdout)

    def release(self, version, unit_setting=None):
        """A clone with another version number, and perhaps one more line in the daemon's unit."""
        clone = clone_with_version(self._directory, version)
        if unit_setting:
            unit = clone / "systemd/swarm-gpu-agent.service"
            _edit(unit, r"^\[Service\]", f"[Service]\n{unit_setting}")
        return str(clone)

    def _ssh_host(self, entry):
        name, node = entry
        # No route leads from the host to a node, so the connection starts in the node's network.
        return (
            f"Host {name}\n"
            f"  ProxyCommand nsenter --target={node.init_pid} --net busybox nc 127.0.0.1 22\n"
            f"  IdentityFile {self._directory}/user_key\n"
            f"  UserKnownHostsFile {self._directory}/known_hosts\n"
            "  IdentitiesOnly yes\n"
        )

    def _start_sshd(self, node):
        node.run("useradd", "--create-home", "--password=*", USER)
        node.write(f"/etc/sudoers.d/{USER}", f"{USER} ALL=(ALL) NOPASSWD: ALL\n")
        node.write("/etc/ssh/user_key.pub", (self._directory / "user_key.pub").read_text())
        node.write("/etc/ssh/ssh_host_ed25519_key", (self._directory / "host_key").read_text())
        node.write(
            "/etc/ssh/ssh_host_ed25519_key.pub", (self._directory / "host_key.pub").read_text()
        )
        node.write("/etc/hosts", f"127.0.0.1 localhost {node.name}\n")
        settings = ("-oAuthorizedKeysFile=/etc/ssh/user_key.pub", "-oUsePAM=no")
        node.run(
            "systemd-run", "--property=RuntimeDirectory=sshd", "/usr/sbin/sshd", "-D", *settings
        )
        wait_for(lambda: ":22 " in node.run("ss", "-ltn").stdout, "sshd to listen")


def _prefixed(variables):
    return {f"swarm_gpu_agent_{name}": value for name, value in variables.items()}


def _edit(file, pattern, replacement):
    file.write_text(re.sub(pattern, replacement, file.read_text(), count=1, flags=re.MULTILINE))
