import grp
import os

import pytest

from agent.host import token_file
from agent.host.token_file import read_token
from agent.util.errors import ConfigError
from rig.agents import TOKEN, write_token


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\n {} \n\n"])
def test_a_token_is_read_as_editors_save_it(tmp_path, form, encoding):
    assert read_token(write_token(tmp_path / "token", form.format(TOKEN).encode(encoding))) == TOKEN


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        ("", 0o600, "is empty"),
        ("\ufeff\r\n", 0o600, "is empty"),
        (f"{TOKEN}\n{TOKEN}\n", 0o600, "more than one word"),
        (f"Bearer {TOKEN}", 0o600, "more than one word"),
        (f"{TOKEN}é", 0o600, "ASCII"),
        (TOKEN.encode() + b"\xff", 0o600, "is not text"),
        (TOKEN * 1000, 0o600, "larger than 4 KiB"),
        (TOKEN, 0o644, r"Others can read .* \(mode 644\)\. Run `chmod 600"),
        (TOKEN, 0o640, "mode 640"),
        (TOKEN, 0o602, "mode 602"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_refused_without_quoting_it(tmp_path, content, mode, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        read_token(write_token(tmp_path / "token", content, mode))
    assert TOKEN not in str(refusal.value)


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe", 0o600)
    for name, cause in (("pipe", "not a file"), ("", "not a file"), ("absent", "No such file")):
        with pytest.raises(ConfigError, match=cause):
            read_token(tmp_path / name)


def test_the_docker_group_may_read_it(tmp_path, monkeypatch):
    path = write_token(tmp_path / "token", mode=0o640)
    monkeypatch.setattr(token_file, "_TRUSTED_GROUP", grp.getgrgid(path.stat().st_gid).gr_name)
    assert read_token(path) == TOKEN
