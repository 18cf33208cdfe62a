"""The gate's wrapper, which reads runc's command line in shell."""

import json
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.host.gate import install_wrapper
from agent.model.setup import GateWrapper
from tests.texts import made_of

ECHO = ("sh", "-c", 'for word; do printf "%s\\0" "$word"; done', "next")
BUNDLE, LOG = "a bundle's *", "a $log"
words = made_of("create", "-b", "--bundle", "--log", "=", "*", "$(false)", "--", max_size=3).filter(
    lambda word: "\0" not in word
)
other_flags = st.lists(
    st.sampled_from([["--root", "/run/a b"], ["--systemd-cgroup"], ["--log-format=json"]]),
    max_size=2,
).map(lambda flags: [word for flag in flags for word in flag])


def spellings(value, *names):
    flags = [dashes + name for name in names for dashes in ("-", "--")]
    return st.sampled_from([form for f in flags for form in ([f, value], [f"{f}={value}"])])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a wrapper, and a bundle that the gate must refuse."""
    folder = tmp_path_factory.mktemp("wrapper")
    install_wrapper(GateWrapper(str(folder / "gate"), ECHO, str(folder / "inventory.json"), False))
    (folder / BUNDLE).mkdir()
    (folder / BUNDLE / "config.json").write_text(json.dumps({"process": {"env": ["GPU_LEASE=x"]}}))
    return folder


def call(folder, arguments):
    result = subprocess.run([folder / "gate", *arguments], cwd=folder, capture_output=True)
    assert result.stderr == b""
    return result.returncode, list(map(os.fsdecode, result.stdout.split(b"\0")[:-1]))


@given(st.lists(words, max_size=6))
def test_any_arguments_reach_the_next_runtime_untouched(folder, arguments):
    assert call(folder, arguments) == (0, arguments)


@settings(max_examples=25)
@given(other_flags, spellings(LOG, "log"), spellings(BUNDLE, "b", "bundle"), other_flags)
def test_the_bundle_and_the_log_are_found_in_every_spelling(folder, first, log, bundle, last):
    (folder / LOG).write_text("")
    assert call(folder, [*first, *log, *last, "create", *bundle, "an-id"]) == (1, [])
    assert "GPU_LEASE='x'" in json.loads((folder / LOG).read_text())["msg"]


@settings(max_examples=25)
@given(other_flags, st.sampled_from(["state", "delete", "exec"]), spellings(BUNDLE, "bundle"))
def test_no_other_verb_meets_the_gate(folder, flags, verb, bundle):
    arguments = [*flags, verb, *bundle, "an-id"]
    assert call(folder, arguments) == (0, arguments)
