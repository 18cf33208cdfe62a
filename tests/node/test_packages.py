"""The .deb, from its installation to its removal under running tasks, and the .rpm beside it."""

import shutil
import sys

from rig.agent import UNIT, Agent
from rig.process import run_on_host
from rig.product import REPOSITORY, clone_with_version
from rig.stock import as_member, install, make_stock, wait_until_heard
from tests.node.test_gate import WRAPPER
from tests.node.test_one_command import READY, default_runtime, each_has_its_own_gpu

HOME = "/usr/lib/swarm-gpu-agent"


def build(into, *options):
    run_on_host(sys.executable, REPOSITORY / "packages/build.py", f"--into={into}", *options)
    (deb,) = into.glob("*.deb")
    return deb


def dpkg_install(node, deb):
    shutil.copy(deb, node.path("/root"))
    said = node.run("dpkg", "--install", f"/root/{deb.name}", timeout=180)
    print(said.stdout, said.stderr)
    return said.stdout


def test_the_deb_is_installed_upgraded_and_removed_under_running_tasks(boot, tmp_path):
    first = build(tmp_path / "first")
    later = build(
        tmp_path / "later", "--only=deb", f"--source={clone_with_version(tmp_path, '9.0.0')}"
    )
    the_rpm_has_the_same_files_and_scripts(first)
    node = make_stock(boot(gpus=3, bare=True))
    node.init_swarm()
    assert "swarm-gpu-agent install" in dpkg_install(node, first)
    assert install(node).startswith(READY)
    wait_until_heard(node, node)
    node.create_service("train", replicas=2)
    tasks, dockerd = node.tasks("train"), node.show("docker", "InvocationID")
    assert f"{HOME}/releases/0" in node.read(WRAPPER)

    assert READY in dpkg_install(node, later)
    assert Agent(node).run("--version").stdout.split()[-1] == "9.0.0"
    assert f"{HOME}/releases/9.0.0" in node.read(WRAPPER)
    assert f"{HOME}/releases/9.0.0" in node.read(f"/proc/{node.show(UNIT, 'MainPID')}/cmdline")
    assert len(node.run("sh", "-c", f"ls {HOME}/releases/*/bin/python3*").stdout.split()) == 2
    wait_until_heard(node, node)
    assert "9.0.0" in as_member(node, "ls").stdout
    node.docker("service", "scale", "--detach", "train=3")
    node.wait_for_service("train", replicas=3)
    assert (each_has_its_own_gpu(node, "train"), Agent(node).codes()) == (True, [])

    node.run("dpkg", "--remove", "swarm-gpu-agent", timeout=180)
    assert (node.path(HOME).exists(), node.show(UNIT, "ActiveState")) == (False, "inactive")
    assert (node.tasks("train")[:2], node.show("docker", "InvocationID")) == (tasks, dockerd)
    assert (each_has_its_own_gpu(node, "train"), default_runtime(node)) == (True, "runc")
    assert node.daemon_reloads() == 0
    node.docker("stop", "--time=0", *tasks)
    assert node.docker("run", "--rm", "plain", "echo", "up") == "up"


def the_rpm_has_the_same_files_and_scripts(deb):
    (rpm,) = deb.parent.glob("*.rpm")
    listing = run_on_host("dpkg-deb", "--contents", deb).splitlines()
    in_deb = {line.split(" ./")[1].split(" -> ")[0].rstrip("/") for line in listing}
    in_rpm = {line[1:] for line in run_on_host("rpm", "-qpl", rpm).splitlines()}
    assert in_rpm == {path for path in in_deb if "swarm-gpu-agent" in path}
    postinst = run_on_host("dpkg-deb", "--info", deb, "postinst").splitlines()
    post = run_on_host("rpm", "-qp", "--queryformat=%{POSTIN}", rpm).splitlines()
    assert (post[:-1], post[-1]) == (postinst[1:-1], "activate")
