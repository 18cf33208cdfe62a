"""On the controller: bundles the agent's wheel with all that it needs on one kind of node.

Prints the release's name and the bundle's path as JSON. The same inputs give the same release.
"""

import argparse
import email
import fcntl
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement  # Ansible depends on this too
from packaging.utils import canonicalize_name

# All that a wheel is built from.
SOURCES = ("agent", "systemd", "config.example.yaml", "pyproject.toml", "README.md")
OLDEST_GLIBC_MINOR = 17


@dataclass(frozen=True)
class Target:
    python: str
    machine: str
    glibc: str

    @property
    def pip_options(self) -> list[str]:
        minors = range(int(self.glibc.split(".")[1]), OLDEST_GLIBC_MINOR - 1, -1)
        platforms = [*(f"manylinux_2_{minor}" for minor in minors), "manylinux2014"]
        return [
            *("--only-binary=:all:", "--implementation=cp", f"--python-version={self.python}"),
            *(f"--platform={name}_{self.machine}" for name in platforms),
        ]

    @property
    def markers(self) -> dict[str, str]:
        return {
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
            "platform_machine": self.machine,
            "platform_system": "Linux",
            "sys_platform": "linux",
            "os_name": "posix",
            "extra": "",
        }


def pip(*arguments: str | Path) -> None:
    argv = [sys.executable, "-m", "pip", "--disable-pip-version-check", *map(str, arguments)]
    result = subprocess.run(argv, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"pip failed on the controller:\n{result.stderr.strip()[-2000:]}")


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()[:10]


def wheel_of(source: Path, cache: Path) -> Path:
    if source.is_file() and source.suffix == ".whl":
        return source
    if not (source / "agent").is_dir():
        sys.exit(f"{source} is neither a wheel nor a clone. Correct swarm_gpu_agent_source.")
    paths = (path for name in SOURCES for path in (source / name, *(source / name).rglob("*")))
    files = sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    contents = (bytes(file.relative_to(source)) + b"\0" + file.read_bytes() for file in files)
    folder = cache / f"wheel-{digest(contents)}"
    if not any(folder.glob("*.whl")):
        with tempfile.TemporaryDirectory(dir=cache) as draft:
            pip("wheel", "--no-deps", f"--wheel-dir={draft}/built", source)
            Path(draft, "built").replace(folder)
    return next(folder.glob("*.whl"))


def unmet(wheels: list[Path], target: Target) -> list[str]:
    """pip judges markers by the controller's Python, so it can leave out what a node needs."""
    present = {canonicalize_name(wheel.name.split("-")[0]) for wheel in wheels}
    needs = (Requirement(line) for wheel in wheels for line in _requirements(wheel))
    return sorted(
        f"{need.name}{need.specifier}"
        for need in needs
        if canonicalize_name(need.name) not in present
        and (need.marker is None or need.marker.evaluate(target.markers))
    )


def _requirements(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        metadata = next(
            path for path in zipfile.Path(archive).iterdir() if ".dist-info" in path.name
        )
        message = email.message_from_bytes((metadata / "METADATA").read_bytes())
    return list(message.get_all("Requires-Dist", []))


def bundle(wheel: Path, constraints: Path | None, target: Target, archive: Path) -> None:
    with tempfile.TemporaryDirectory(dir=archive.parent) as draft:
        wheels = Path(draft, "wheels")
        wheels.mkdir()
        shutil.copy(wheel, wheels)
        pins = [f"--constraint={constraints}"] if constraints else []
        wanted = ["pip", *unmet([wheel], target)]
        while wanted:
            pip("download", f"--dest={wheels}", *target.pip_options, *pins, *wanted)
            wanted = unmet(list(wheels.iterdir()), target)
        Path(shutil.make_archive(str(wheels), "zip", wheels)).replace(archive)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "constraints", "cache", "python", "machine", "glibc"):
        parser.add_argument(f"--{name}", required=True)
    options = parser.parse_args()
    target = Target(options.python, options.machine, options.glibc)
    source, cache = (Path(path).expanduser().resolve() for path in (options.source, options.cache))
    constraints = Path(options.constraints).expanduser() if options.constraints else None
    if constraints and not constraints.is_file():
        sys.exit(f"There is no {constraints}. Correct swarm_gpu_agent_constraints, or empty it.")

    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:  # Ansible runs this for several nodes at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        wheel = wheel_of(source, cache)
        pins = constraints.read_bytes() if constraints else b""
        key = digest((wheel.read_bytes(), pins, repr(target).encode()))
        release = f"{wheel.name.split('-')[1]}-{key}"
        archive = cache / f"{release}.zip"
        if not archive.exists():
            bundle(wheel, constraints, target, archive)
    print(json.dumps({"release": release, "archive": str(archive)}))


if __name__ == "__main__":
    main()
