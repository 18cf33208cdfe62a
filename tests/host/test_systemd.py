import os
import socket

from agent.host.systemd import units


def test_variables_in_a_unit(tmp_path):
    (tmp_path / "env").write_text('#OPTS="-D"\nOPTS="--a 1 \\\n--b \'x y\'"\nDIR=/etc\n')
    variables = units.read_environment_file(tmp_path / "env")
    words = units.expand(["dockerd", "$OPTS", "$UNSET", "--c=${DIR}/d"], variables)
    assert words == ["dockerd", "--a", "1", "--b", "x y", "--c=/etc/d"]


def test_notify_reaches_an_abstract_socket(monkeypatch):
    name = f"swarm-gpu-agent-test-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        units.notify("RELOADING=1", "MONOTONIC_USEC=5")
        assert manager.recv(100) == b"RELOADING=1\nMONOTONIC_USEC=5"
