"""The Python that `doctor --try` packs, against the real libcuda. Needs no Docker."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from agent.doctor import trial_image

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a real GPU and nvidia-smi"),
]


def test_the_packed_python_starts_cuda_and_has_all_that_libcuda_loads(tmp_path):
    image = trial_image.build()
    subprocess.run(["tar", "-xC", tmp_path], input=image.archive, check=True)
    variables = dict(entry.split("=", 1) for entry in image.environment)
    environment = {name: f"{tmp_path}{variables[name]}" for name in ("PYTHONHOME", "PYTHONPATH")}
    folders = variables["LD_LIBRARY_PATH"].split(":")
    environment["LD_LIBRARY_PATH"] = ":".join(f"{tmp_path}{folder}" for folder in folders)
    command = [f"{tmp_path}{word}" if word[0] == "/" else word for word in trial_image.START_CUDA]

    result = subprocess.run(
        command, env=environment | {"LD_DEBUG": "libs"}, capture_output=True, text=True, timeout=60
    )

    assert result.stdout == "ok\n", result.stderr[-2000:]
    loaded = {Path(file).name for file in re.findall(r"calling init: (\S+)", result.stderr)}
    packed = {file.name for file in tmp_path.rglob("*")}
    assert "libcuda.so.1" in loaded - packed
    # The toolkit brings the driver's own libraries.
    assert [name for name in loaded - packed if not name.startswith(("libcuda", "libnv"))] == []
