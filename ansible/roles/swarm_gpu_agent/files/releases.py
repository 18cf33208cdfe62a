"""On a node: keeps one virtual environment for each release.

stage RELEASE           installs RELEASE.zip in the folder RELEASE
prune RELEASE PREVIOUS  deletes the releases beside it, but for the one with the command PREVIOUS
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

MARK = "complete"


def run(*argv: str | Path) -> str:
    result = subprocess.run(argv, capture_output=True, text=True, cwd="/")
    if result.returncode:
        sys.exit(f"{Path(argv[0]).name} failed:\n{result.stderr.strip()[-2000:]}")
    return result.stdout


def stage(release: Path) -> None:
    """An environment cannot be moved, so it is built in place, and marked once it is whole."""
    archive = release.with_name(f"{release.name}.zip")
    os.umask(0o022)
    try:
        # pip runs from its own wheel, since Debian and Ubuntu keep ensurepip in python3-venv.
        venv.create(release, clear=True, symlinks=True, with_pip=False)
        with tempfile.TemporaryDirectory(dir=release) as wheels, zipfile.ZipFile(archive) as bundle:
            bundle.extractall(wheels)
            (pip,) = Path(wheels).glob("pip-*.whl")
            offline = ["--isolated", "install", "--no-index", f"--find-links={wheels}"]
            run(release / "bin/python", "-I", pip / "pip", *offline, "swarm-gpu-agent")
        run(release / "bin/swarm-gpu-agent", "--version")
        run("sync", "--file-system", release)
        (release / MARK).touch()
    except BaseException:
        shutil.rmtree(release, ignore_errors=True)
        raise
    finally:
        archive.unlink(missing_ok=True)


def prune(release: Path, previous_command: str) -> None:
    in_use = f"{release}/ {previous_command} {gate_stub()}"
    unused = [old for old in release.parent.iterdir() if old.is_dir() and f"{old}/" not in in_use]
    for old in unused:
        (old / MARK).unlink(missing_ok=True)
        shutil.rmtree(old)
    print(json.dumps([old.name for old in unused]))


def gate_stub() -> str:
    """Its text names the release that it runs."""
    runtimes = json.loads(run("docker", "info", "--format={{json .Runtimes}}")) or {}
    path = Path(runtimes.get("swarm-gpu-gate", {}).get("path", "/"))
    return path.read_text(errors="replace") if path.is_file() else ""


if __name__ == "__main__":
    if sys.argv[1] == "stage":
        stage(Path(sys.argv[2]))
    else:
        prune(Path(sys.argv[2]), sys.argv[3])
