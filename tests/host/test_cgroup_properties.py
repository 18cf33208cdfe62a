"""/proc/PID/cgroup and stat. A process chooses its own name, and may name its own sub-cgroups."""

import os
from contextlib import contextmanager
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from agent.host.linux import procfs
from tests.texts import hex_ids, made_of

# The kernel refuses only these in the name of a cgroup.
folders = made_of("docker", ".scope", ":", "0::", "a" * 63, "b" * 65).map(
    lambda text: text.translate(dict.fromkeys(map(ord, "\n/\0")))
)
names = st.one_of(st.binary(max_size=15), st.sampled_from([b") R 1 1 1 1 1 4", b"a\nb", b"\xff)"]))
LAYOUTS = ("/docker/{}", "/system.slice/docker-{}.scope", "/a.slice:docker:{}", "/../../{}")


@contextmanager
def proc(cgroup, name=b"job", hierarchy=""):
    files = {
        "cgroup": cgroup,
        "comm": name + b"\n",
        "status": b"Name:\tUid: 9\nUid:\t1000\t0\t0\t0\n",
        "stat": b"7 (" + name + b") S 3 7 7 0 -1 4194560" + b" 0" * 43 + b"\n",
    }

    def open_file(path, *_arguments, **_options):
        if not str(path).startswith("/proc/7/"):
            raise FileNotFoundError(path)
        descriptor, writer = os.pipe()
        os.write(writer, files[str(path).rpartition("/")[2]])
        os.close(writer)
        return descriptor

    with (
        mock.patch.object(os, "open", open_file),
        mock.patch.object(procfs, "device_hierarchy", return_value=hierarchy),
    ):
        yield


@given(
    st.lists(hex_ids, max_size=2, unique=True),
    st.sampled_from(LAYOUTS),
    folders,
    names,
    st.booleans(),
)
def test_the_ids_are_found_outermost_first_in_every_layout(ids, layout, folder, name, is_v2):
    path = "".join(map(layout.format, ids)) + f"/x{folder}x"
    lines = [f"0::{path}"] if is_v2 else ["9:name=systemd:/", f"4:cpu,devices:{path}", "0::/"]
    with proc("\n".join([*lines, ""]).encode(), name, "" if is_v2 else "devices"):
        process = procfs.process(7)
        assert procfs.parent_of(7) == 3
    assert (process.container_ids[: len(ids)], process.uid) == (tuple(ids), 1000)
    assert all(len(each) == 64 for each in process.container_ids)
    assert process.name.encode() == name or not name.isascii()


@given(st.one_of(st.binary(), made_of("0::", "/", "\n", ":", "devices").map(str.encode)))
def test_any_bytes_give_paths_that_were_in_them(content):
    with proc(content):
        paths = procfs.cgroups(7)
    assert all(path in content.decode(errors="backslashreplace") for path in paths.values())
