"""A real image registry that demands a password. It runs inside a swarm's manager."""

import json
import shutil

from rig.prometheus import require
from rig.wait import wait_for

USER, PASSWORD = "reader", "open-sesame"
# The password's bcrypt hash, which is the only kind that the registry reads.
_HASH = "$2b$04$6WMCDK55AYNYMzav9aRUmeIVsAWWoxU2n1z63QiBjk40fhlx0Juou"
_FOLDER = "/opt/registry"


def start_registry(cluster):
    """Returns its address, at which every node can pull. It ends with the manager."""
    host, address = cluster.manager, f"{cluster.address(cluster.manager)}:5000"
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": f"{_FOLDER}/images"}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "test", "path": f"{_FOLDER}/users"}},
    }
    host.write(f"{_FOLDER}/config.yml", json.dumps(config))
    host.write(f"{_FOLDER}/users", f"{USER}:{_HASH}\n")
    program = shutil.which(require("docker-registry", "docker-registry"))
    shutil.copy(program, host.path(f"{_FOLDER}/registry"))
    host.run("systemd-run", f"{_FOLDER}/registry", "serve", f"{_FOLDER}/config.yml")
    for node in cluster.nodes:
        node.edit_daemon_json(insecure_registries=[address])  # it has no certificate
        node.run("systemctl", "reload", "docker.service")
        wait_for(lambda node=node: address in node.docker("info"), "dockerd to reload")
    wait_for(lambda: address in host.run("ss", "-ltn").stdout, "the registry to listen")
    return address


def log_in(node, address, user):
    """Runs `docker login` as one of the node's users."""
    login = ("docker", "login", f"--username={USER}", "--password-stdin", address)
    node.run("runuser", f"--user={user}", "--", *login, input=PASSWORD)


def publish(node, address, image, name):
    """Pushes an image under a new name, and returns that. The node keeps no tag and no login."""
    pushed = f"{address}/{name}"
    log_in(node, address, "root")
    node.docker("tag", image, pushed)
    node.docker("push", pushed)
    node.docker("rmi", pushed)
    node.docker("logout", address)
    return pushed
