"""Which nodes in a container's /dev lead to GPUs."""

import os
import stat

import pytest

from agent.host.linux.gpu_nodes import GpuNodes

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make device nodes")


def make_nodes(dev, nodes):
    for name, numbers in nodes.items():
        (dev / name).parent.mkdir(parents=True, exist_ok=True)
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*numbers))
    return str(dev)


@pytest.mark.parametrize(("devices", "cap"), [("120 nvidia-caps\n", 12), ("  1 mem\n", 21)])
def test_nodes_go_by_the_numbers_that_the_host_gives_them(tmp_path, devices, cap):
    make_nodes(tmp_path / "dev", {"nvidia-caps/nvidia-cap2": (122, 2), "dxg": (121, 7)})
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/devices").write_text(f"{devices}123 nvidia-caps-imex-channels\n")
    caps = {"nvidia-caps/a": (120, 12), "nvidia-caps/b": (122, 21), "nvidia-caps/c": (120, 2)}
    others = {"gpu": (195, 4), "nvidiactl": (195, 255), "dxg": (121, 7), "fuse": (121, 8)}
    found = GpuNodes(tmp_path).in_folder(make_nodes(tmp_path / "container", caps | others))
    assert found == (4, "dxg", f"nvidia-caps/nvidia-cap{cap}")


def test_a_containers_link_is_not_followed_to_the_hosts_caps(tmp_path):
    make_nodes(tmp_path / "dev", {"nvidia-caps/nvidia-cap12": (120, 12)})
    (tmp_path / "container").mkdir()
    (tmp_path / "container/nvidia-caps").symlink_to(tmp_path / "dev/nvidia-caps")
    assert GpuNodes(tmp_path).in_folder(str(tmp_path / "container")) == ()
