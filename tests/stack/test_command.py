"""What `stack check` prints and exits with, as a real command."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rig import paper_manager
from rig.forked import run_agent
from rig.product import REPOSITORY
from tests.stack.stacks import app, reserves


@pytest.fixture
def run(tmp_path):
    """Its Docker is a socket in the scratch folder, on which nothing listens unless a test does."""
    (tmp_path / "config.yaml").write_text(f"docker: {{socket: {tmp_path}/d.sock, timeout: 100ms}}")

    def run(*arguments, files=None, program=None, stdin="", **env):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if type(content) is str else content)
        argv = ["--config", "config.yaml", "stack", "check", *arguments]
        env = {"PATH": os.environ["PATH"], "DOCKER_CONFIG": str(tmp_path)} | env
        if program is None:
            return run_agent(*argv, cwd=tmp_path, env=env, stdin=stdin)
        options = {"capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(
            [*program, *argv], cwd=tmp_path, env=env, input=stdin, check=False, **options
        )

    return run


def test_with_no_manager_a_clean_file_passes_and_says_what_was_not_checked(run):
    done = run(REPOSITORY / "examples/stack.yml")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Checked 1 service: nothing found.\nNot checked:\n  - Kinds,")
    assert "Docker is not running" in done.stdout


def test_a_docker_that_never_answers_is_no_manager(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("d.sock")
        listener.listen()
        done = run("-", stdin=app(reserves(1)))
    assert (done.returncode, "did not answer in time" in done.stdout) == (0, True)


def test_the_manuals_sample_is_what_it_prints(run):
    page = (REPOSITORY / "docs/stacks.md").read_text()
    arguments, sample = re.search(
        r"\$ swarm-gpu-agent stack check (.*)\n((?s:.*?))```\n", page
    ).groups()
    name = "examples/compose-style.yml"
    done = run(*arguments.split(), files={name: (REPOSITORY / name).read_text()})
    assert (done.returncode, done.stdout) == (1, sample)


def test_the_json(run):
    done = run("-", "--json", "--offline", stdin=app(reserves(0), tty=1))
    document = json.loads(done.stdout)
    assert (done.returncode, document["schema"], document["verdict"]) == (1, 1, "faults")
    assert (document["swarm"], "--offline" in document["not_checked"][0]) == (None, True)
    (finding,), (other,) = document["findings"], document["other_findings"]
    where = {
        "code": "zero-value",
        "severity": "critical",
        "service": "app",
        "file": "-",
        "line": 10,
    }
    assert where.items() <= finding.items()
    assert "every free NVIDIA-GPU" in finding["message"]
    assert finding["fix"].endswith("value: 1")
    assert (other["code"], other["line"]) == ("rejected", 11)


@pytest.mark.parametrize(
    ("extra", "status", "words"),
    [("name: x\n", 1, "Docker rejects the stack"), ("x-a: 1\nx-a: 2\n", 0, "28 and later reject")],
)
def test_what_docker_rejects_is_never_passed_in_silence(run, extra, status, words):
    done = run("-", stdin=app() + extra)
    assert (done.returncode, words in done.stdout) == (status, True)


def test_env_files_are_beside_the_first_file_and_dot_env_is_not_read(run):
    files = {
        "a/base.yml": app(reserves((("${KIND:-gpu}"), 1))),
        "b/more.yml": app(env_file="gpu.env"),
        "a/gpu.env": "CUDA_VISIBLE_DEVICES=\n",
        "a/.env": "KIND=SSD\n",
        ".env": "KIND=SSD\n",
    }
    done = run("a/base.yml", "b/more.yml", files=files)
    assert done.stdout.startswith("a/gpu.env:1: critical: cuda-hides-gpu in app\n")


def test_an_env_file_must_be_utf8_as_for_docker(run):
    done = run("-", stdin=app(env_file="a.env"), files={"a.env": "A=1\n".encode("utf-16")})
    assert (done.returncode, "`env_file` cannot be read: it is not UTF-8" in done.stdout) == (
        1,
        True,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(run, encoding):
    text = app(reserves(0)).replace("\n", "\r\n")
    done = run("s.yml", files={"s.yml": text.encode(encoding)})
    assert done.stdout.startswith("s.yml:10: critical: zero-value in app\n")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent.yml", "No such file"),
        (".", "Is a directory"),
        ("large.yml", "larger than 1 MiB"),
        ("-", "larger than 1 MiB"),
        ("latin.yml", "not UTF-8 (byte 5)"),
    ],
)
def test_a_file_that_cannot_be_read_fails(run, name, words):
    large = "#" * (2**20 + 1)
    done = run(name, files={"large.yml": large, "latin.yml": b"# caf\xe9\n"}, stdin=large)
    assert (done.returncode, done.stdout, words in done.stderr) == (1, "", True)


@pytest.mark.parametrize(
    ("content", "line"),
    [(None, None), (b"", None), (b"# caf\xe9\n", None), (b"- a\n", None), (b"a:\n\tb: 1\n", 2)],
)
def test_a_file_that_cannot_be_read_still_gives_a_document(run, content, line):
    files = {"good.yml": app()} | ({} if content is None else {"bad.yml": content})
    done = run("good.yml", "bad.yml", "--json", files=files)
    document = json.loads(done.stdout)
    assert (done.returncode, document["verdict"], document["findings"]) == (1, "faults", [])
    assert document.keys() == json.loads(run("good.yml", "--json").stdout).keys()
    (finding,) = document["other_findings"]
    assert (finding["code"], finding["file"], finding["line"]) == ("unreadable", "bad.yml", line)
    assert finding["message"] in done.stderr


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["pipe"], "might never end"),
        (["/dev/zero"], "might never end"),
        (["large.env"], "larger than 1 MiB"),
        ([f"{'./' * count}a.env" for count in range(100)], "come to over 4 MiB"),
    ],
)
def test_an_env_file_without_an_end_is_refused(run, tmp_path, names, words):
    os.mkfifo(tmp_path / "pipe")
    files = {"large.env": "#" * (2**20 + 1), "a.env": "A=1\n" * 2**17}
    done = run("-", "--json", stdin=app(env_file=names), files=files)
    (finding,) = json.loads(done.stdout)["other_findings"]
    assert (done.returncode, finding["code"]) == (1, "unreadable")
    assert words in finding["message"]


def test_dev_null_is_an_empty_env_file(run):
    assert run("-", stdin=app(env_file="/dev/null")).returncode == 0


def test_a_name_cannot_steer_the_terminal(run):
    done = run("-", stdin=app(reserves(("gpu\x1b[2J", 0))))
    assert ("\x1b" in done.stdout, "gpu\\x1b[2J" in done.stdout) == (False, True)


def test_docker_gpu_checks_against_the_manager_that_it_is_given(run):
    plugin = Path(sys.executable).with_name("docker-gpu")
    with paper_manager.manager_of([paper_manager.node("a", "192.0.2.1", ["GPU-1"])]) as host:
        done = run("-", program=[plugin, "-H", host, "gpu"], stdin=app(reserves(2)))
    assert (done.returncode, done.stdout.split("\n")[0]) == (
        1,
        "-:10: critical: exceeds-node in app",
    )
    assert "against a swarm of 1 node" in done.stdout
