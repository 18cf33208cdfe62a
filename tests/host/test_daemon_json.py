import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.host.docker import daemon_json
from agent.host.linux import files
from agent.model.daemon_json import parse
from agent.util.errors import AgentError
from agent.util.json_edit import set_key


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", '{\n  "k": [\n    "v"\n  ]\n}\n'),
        (" {}\r\n", '{\r\n  "k": [\r\n    "v"\r\n  ]\r\n}\r\n'),
        ('{"a": 1.50}', '{"a": 1.50, "k": ["v"]}'),
        ('{\n\t"a": "é"\n}', '{\n\t"a": "é",\n\t"k": [\n\t\t"v"\n\t]\n}'),
        ('{\r\n "k" : 1,\r\n "z":[ ]\r\n}', '{\r\n "k" : [\r\n  "v"\r\n ],\r\n "z":[ ]\r\n}'),
        ('{"n": {"k": 1}, "s": "\\"k\\": }"}', '{"n": {"k": 1}, "s": "\\"k\\": }", "k": ["v"]}'),
        ('{"k": 1, "k": 2}', '{"k": 1, "k": ["v"]}'),
    ],
)
def test_an_edit_keeps_every_other_byte(before, after):
    assert set_key(before, "k", ["v"]) == after


values = st.recursive(
    st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=3), max_leaves=5
)


@given(st.dictionaries(st.text(max_size=2), values), st.sampled_from([None, 0, 4, "\t"]), values)
def test_an_edit_changes_one_key_and_keeps_the_order(settings, indent, value):
    text = set_key(json.dumps(settings, indent=indent, ensure_ascii=False), "0", value)
    assert list(json.loads(text).items()) == list((settings | {"0": value}).items())


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b'{\n  "a": 1\n  "b": 2\n}', "line 3, column 3: a comma is missing"),
        (b'{\n  // note\n  "a": 1\n}', "line 2, column 3: JSON has no comments"),
        (b'{"a": [1,]}', "comma"),
        (b"{'a': 1}", "double quotes"),
        (b'{"a": NaN}', "line 1, column 7: NaN is not JSON"),
        (b"[]", "does not hold a JSON object"),
        (b'{"a": "\xe9"}', "not UTF-8"),
    ],
)
def test_invalid_files_are_explained(tmp_path, raw, message):
    with pytest.raises(AgentError, match=message):
        parse(tmp_path / "daemon.json", raw)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_read_but_not_written(tmp_path, encoding):
    file = parse(tmp_path, '{"a": 1}'.encode(encoding))
    assert file.with_settings({"a": 1}) is file
    assert file.with_settings({"a": 2}).raw == b'{"a": 2}'


def edit(path):
    old = daemon_json.read(path)
    daemon_json.replace(old, old.with_settings({"b": 2}), files.backup_path(path))


def test_a_write_keeps_the_symlink_mode_owner_and_a_backup(tmp_path):
    target, link = tmp_path / "real.json", tmp_path / "daemon.json"
    target.write_text('{"a": 1}')
    target.chmod(0o640)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(target, *owner)
    link.symlink_to(target.name)
    edit(link)
    assert link.is_symlink()
    for file, text in ((target, '{"a": 1, "b": 2}'), (files.backup_path(link), '{"a": 1}')):
        status = file.stat()
        assert (file.read_text(), status.st_mode & 0o777) == (text, 0o640)
        assert (status.st_uid, status.st_gid) == owner


def test_a_missing_folder_is_made(tmp_path):
    edit(tmp_path / "docker/daemon.json")
    assert json.loads((tmp_path / "docker/daemon.json").read_text()) == {"b": 2}


def test_a_change_by_another_tool_is_not_overwritten(tmp_path):
    path = tmp_path / "daemon.json"
    old = daemon_json.read(path)
    path.write_text('{"theirs": 1}')
    with pytest.raises(AgentError, match="Another program"):
        daemon_json.replace(old, old.with_settings({"b": 2}), files.backup_path(path))
    assert path.read_text() == '{"theirs": 1}'


def test_a_full_disk_leaves_the_file_whole(tmp_path, monkeypatch):
    def no_space(_descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "daemon.json"
    path.write_text('{"a": 1}')
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(AgentError, match="No space left"):
        edit(path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("daemon.json", '{"a": 1}')]


def test_the_lock_admits_one_writer(tmp_path):
    with files.locked(tmp_path), pytest.raises(AgentError, match="holds the lock"):
        files.locked(tmp_path, timeout=0).__enter__()


def test_a_file_that_someone_is_still_writing_is_left_to_them(tmp_path):
    path = tmp_path / "daemon.json"
    with path.open("w") as tee:
        with pytest.raises(AgentError, match="Another program"):
            edit(path)
        tee.write('{"a": 1}')
    edit(path)
    assert path.read_text() == '{"a": 1, "b": 2}'


def test_an_emptied_file_does_not_cost_the_backup(tmp_path):
    path = tmp_path / "daemon.json"
    for text in ('{"data-root": "/big"}', ""):
        path.write_text(text)
        edit(path)
    assert files.backup_path(path).read_text() == '{"data-root": "/big"}'
