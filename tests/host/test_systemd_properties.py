"""Command lines and environment files, as `systemctl show` and unit files give them."""

import shlex
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.host.linux import commands
from agent.host.systemd import units
from tests.texts import made_of

lines = made_of("A", "B", "=", "$A", "${B}", "${", '"', "'", " ", "\\\n", "\n", "#", ";", "--x")
names = st.from_regex(r"[A-Z_][A-Z_0-9]{0,8}", fullmatch=True)
words = st.text(st.characters(categories=("L", "N"), include_characters="-=/.:,#"), min_size=1)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("systemd") / "file"


@given(st.one_of(st.binary(), lines.map(str.encode)))
def test_any_environment_file_gives_variables_of_one_line_each(file, content):
    file.write_bytes(content)
    for name, value in units.read_environment_file(file).items():
        assert "=" not in name
        assert "\n" not in name + value


@given(st.dictionaries(names, st.lists(words, max_size=3)), st.sampled_from(["", '"', "'"]))
def test_options_reach_the_command_line_from_an_environment_file(file, options, quote):
    entries = (f"#{n}=no\n{n}={quote}{' '.join(v)}{quote}\n" for n, v in options.items())
    file.write_text("".join(entries), encoding="utf-8")
    variables = units.read_environment_file(file)
    for name, value in options.items():
        assert units.expand(["dockerd", f"${name}"], variables) == ["dockerd", *value]
        assert units.expand([f"-x=${{{name}}}"], variables) == [f"-x={' '.join(value)}"]


@given(st.lists(lines), st.dictionaries(st.sampled_from("AB"), lines))
def test_any_words_expand_and_those_without_a_variable_stay(command, variables):
    expanded = iter(units.expand(command, variables))
    assert all(word in expanded for word in command if "$" not in word)


def service(file, command, environment):
    shown = {
        "LoadState": "loaded",
        "MainPID": "7",
        "ExecStart": f"{{ path=/d ; argv[]=/d {command} ; ignore_errors=no ; pid=7 }}",
        "Environment": environment,
        "EnvironmentFiles": f"{file} (ignore_errors=yes)",
        "NeedDaemonReload": "yes",
        "FragmentPath": file,
    }
    answer = subprocess.CompletedProcess([], 0, "".join(f"{k}={v}\n" for k, v in shown.items()))
    with (
        mock.patch.object(commands, "run", return_value=answer),
        mock.patch.object(Path, "is_dir", lambda path: path == Path("/run/systemd/system")),
    ):
        return units.service("no-such.service")


one_line = lines.map(lambda text: text.replace("\n", " ").replace("\r", " "))


@given(one_line, one_line, lines)
def test_any_unit_gives_its_command_lines(file, command, environment, unit_file):
    file.write_text(f"[Service]\nExecStart={unit_file}", encoding="utf-8")
    found = service(file, command, environment)
    assert (found.main_pid, found.command_lines[0][0]) == (7, "/d")


@given(st.lists(words, max_size=3))
def test_options_reach_the_command_line_from_the_unit(file, options):
    file.write_text("")
    found = service(file, "$OPTIONS", shlex.join(["A=1", f"OPTIONS={' '.join(options)}"]))
    assert found.command_lines == (["/d", *options],)
