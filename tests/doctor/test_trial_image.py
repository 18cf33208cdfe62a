"""The trial's image is complete in itself: its programs run with it as their root."""

import io
import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from agent.allocation.trial import PROGRAM
from agent.doctor import trial_image

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")


def unpacked(root):
    image = trial_image.build()
    subprocess.run(["tar", "-xC", root], input=image.archive, check=True)
    return image


def run_in(root, image, *command):
    argv = [shutil.which("env"), "-i", *image.environment, shutil.which("chroot"), root, *command]
    result = subprocess.run(argv, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"], ids=["own", "system"])
def test_the_probe_runs_and_finds_no_libcuda_of_the_hosts(python, tmp_path, monkeypatch):
    if not os.path.exists(python):
        pytest.skip(f"needs {python}")
    monkeypatch.setattr(sys, "executable", python)
    image = unpacked(tmp_path)
    assert run_in(tmp_path, image, *trial_image.START_CUDA) == (0, "library 0\n")

    needs = "import ctypes\nfor name in 'dl.so.2', 'm.so.6', 'pthread.so.0', 'rt.so.1':"
    load = f"{needs} ctypes.CDLL('lib' + name)"
    assert run_in(tmp_path, image, *trial_image.START_CUDA[:-2], "-c", load) == (0, "")
    with tarfile.open(fileobj=io.BytesIO(image.archive)) as archive:
        assert sum(entry.isfile() for entry in archive) < 60


def test_without_a_python_the_image_still_sleeps_and_says_why(tmp_path, monkeypatch):
    python = tmp_path / "broken"
    python.write_text("#!/bin/sh\necho \"No module named '_ctypes'\" >&2\nexit 1\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    image = unpacked(tmp_path)
    assert image.why_no_python == f"{python} cannot load the test: No module named '_ctypes'."
    assert run_in(tmp_path, image, PROGRAM, "0") == (0, "")
