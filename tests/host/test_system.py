"""The smaller adapters: dockerd's flags, systemd, the toolkit, /proc and stored records."""

import os
import socket
import subprocess
import tempfile
from dataclasses import dataclass, replace

import pytest

from agent.config import Docker
from agent.errors import AgentError, NoAnswerError
from agent.host import procfs, systemd
from agent.host.dockerd import Dockerd, parse_flags
from agent.host.store import Store
from agent.host.toolkit import ToolkitReader
from agent.model.setup import Launch
from tests.rig.wait import wait_for


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("-H fd:// -Htcp://x -H=y", {"host": ("fd://", "tcp://x", "y")}),
        ("--debug --config-file /a.json", {"debug": ("",), "config-file": ("/a.json",)}),
        (
            "--node-generic-resource gpu=a --node-generic-resource=gpu=b",
            {"node-generic-resource": ("gpu=a", "gpu=b")},
        ),
    ],
)
def test_dockerd_flags(line, flags):
    assert parse_flags(line.split()) == flags


def test_no_room_for_the_draft_that_dockerd_checks_is_a_plain_error(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    monkeypatch.setattr(Dockerd, "known_flags", lambda *_: {"validate"})
    with pytest.raises(AgentError, match=r"Cannot write .*/gone"):
        Dockerd(Docker()).objection(Launch("dockerd", "daemon.json"), "{}")


def test_variables_in_a_unit(tmp_path):
    (tmp_path / "env").write_text('#OPTS="-D"\nOPTS="--a 1 \\\n--b \'x y\'"\nDIR=/etc\n')
    variables = systemd.read_environment_file(tmp_path / "env")
    words = systemd.expand(["dockerd", "$OPTS", "$UNSET", "--c=${DIR}/d"], variables)
    assert words == ["dockerd", "--a", "1", "--b", "x y", "--c=/etc/d"]


def test_notify_reaches_an_abstract_socket(monkeypatch):
    name = f"swarm-gpu-agent-test-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        systemd.notify("RELOADING=1", "MONOTONIC_USEC=5")
        assert manager.recv(100) == b"RELOADING=1\nMONOTONIC_USEC=5"


def test_the_toolkit_is_read_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    reader = ToolkitReader(tmp_path / "config.toml")
    assert not reader.read().installed
    program = tmp_path / "nvidia-container-runtime"
    program.write_text("#!/bin/sh\necho NVIDIA Container Runtime version 1.18.1\necho runc 1.2\n")
    program.chmod(0o755)
    (tmp_path / "config.toml").write_text('[nvidia-ctk]\nswarm-resource = "MISPLACED"\n')
    assert (reader.read().version, reader.read().swarm_resource) == ("1.18.1", ())
    settings = 'swarm-resource = "A, B"\n[nvidia-container-runtime]\nmode = "legacy"\n'
    (tmp_path / "config.toml").write_text(settings)
    assert (reader.read().mode, reader.read().swarm_resource) == ("legacy", ("A", "B"))
    (tmp_path / "config.toml").write_text("not toml")
    assert reader.read().unparsable.place.line == 1


def test_a_zombie_is_gone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert procfs.process(child.pid).pid == child.pid
        child.kill()
        wait_for(lambda: procfs.process(child.pid) is None, "the unreaped child to count as gone")


@dataclass(frozen=True)
class Tally:
    count: int = 0


def test_a_store_is_shared_and_versioned(tmp_path):
    writer, reader = (Store(tmp_path / "state/tally.json", Tally()) for _ in range(2))
    assert reader.read() == Tally(0)
    writer.update(lambda tally: replace(tally, count=2))
    assert reader.read() == Tally(2)
    assert '"version": 1' in reader.path.read_text()


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "count": "x"}'])
def test_an_unreadable_store_is_neither_empty_nor_overwritten(tmp_path, text):
    store = Store(tmp_path / "tally.json", Tally())
    store.path.write_text(text)
    with pytest.raises(NoAnswerError, match="Cannot read"):
        store.update(lambda _: Tally(1))
    assert store.path.read_text() == text
