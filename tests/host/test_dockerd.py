import tempfile

import pytest

from agent.host.docker import dockerd_check
from agent.host.docker.dockerd import parse_flags
from agent.model.setup import Launch
from agent.util.errors import AgentError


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
    monkeypatch.setattr(dockerd_check, "listed_flags", lambda _: {"validate": False})
    with pytest.raises(AgentError, match=r"Cannot write .*/gone"):
        dockerd_check.objection(Launch("dockerd", "daemon.json"), "{}")
