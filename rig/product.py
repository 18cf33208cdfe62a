"""The agent as users get it: a wheel from the working tree, installed in a virtual environment.

Nodes have no network, so the host's pip fetches every wheel.
"""

import atexit
import functools
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import tomlkit

from rig.cache import cached
from rig.process import run_on_host

REPOSITORY = Path(__file__).parents[1]
CONSTRAINTS = REPOSITORY / "constraints.txt"
VENV = "/opt/swarm-gpu-agent"
COMMAND = "swarm-gpu-agent"


@functools.cache
def product_layer(root):
    """A directory to lay over the system at `root`, which puts the agent on its PATH."""
    layer = _temporary_directory()
    run_on_host("cp", "--archive", _dependencies(root), layer / "opt")
    _install(root, layer / "opt", _product_wheel())
    link = layer / "usr/local/bin" / COMMAND
    link.parent.mkdir(parents=True)
    link.symlink_to(f"{VENV}/bin/{COMMAND}")
    return layer


def wheelhouse(root):
    """All that pip needs to build the agent here and to install it at `root`, with no index."""
    project = _pyproject()
    requirements, tools = project["project"]["dependencies"], project["build-system"]["requires"]
    python = _python_of(root)

    def build(directory):
        _download_for(python, directory, ["pip", *requirements])
        _pip("download", f"--dest={directory}", *tools)

    inputs = (requirements, tools, CONSTRAINTS.read_text(), python, sys.version, platform.machine())
    return cached("wheelhouse", inputs, build)


def _python_of(root):
    return (root / "usr/bin/python3").resolve().name


def _download_for(python, directory, requirements):
    target = [f"--python-version={python.removeprefix('python')}", "--only-binary=:all:"]
    _pip("download", f"--dest={directory}", *target, f"--constraint={CONSTRAINTS}", *requirements)


def _dependencies(root):
    """An /opt whose virtual environment has all that the agent needs, for the Python at `root`."""
    requirements = _pyproject()["project"]["dependencies"]
    pins, python = CONSTRAINTS.read_text(), _python_of(root)

    def build(opt):
        wheels = _temporary_directory()
        _download_for(python, wheels, requirements)
        _run_in(root, opt, "/usr/bin/python3", "-m", "venv", VENV)
        _install(root, opt, wheels)

    return cached("dependencies", (requirements, pins, python, platform.machine()), build)


def earlier_wheel(commit):
    """The wheel of an earlier release, from this repository's history."""

    def build(directory):
        source = _temporary_directory()
        run_on_host("git", "-C", REPOSITORY, "archive", f"--output={source}/all.tar", commit)
        run_on_host("tar", "-xf", source / "all.tar", "-C", source)
        _build_wheel(source, directory)

    return next(cached("release", commit, build).glob("*.whl"))


def clone_with_version(directory, version):
    """A copy of all that goes into the wheel, with another version number."""
    clone = directory / f"clone-{version}"
    clone.mkdir()
    for name in ("agent", "systemd", "config.example.yaml", "README.md"):
        copy = shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy
        copy(REPOSITORY / name, clone / name)
    project = _pyproject()
    project["project"]["version"] = version
    (clone / "pyproject.toml").write_text(tomlkit.dumps(project))
    return clone


def dropped_wheels(root):
    """The wheels of libraries that earlier releases need at `root`, and this one does not."""
    pins = ("APScheduler==3.11.3", "tzlocal==5.4.5", "waitress==3.0.2", "pydantic==2.14.4")
    python = _python_of(root)
    inputs = (pins, CONSTRAINTS.read_text(), python, platform.machine())
    return sorted(
        cached("dropped", inputs, lambda to: _download_for(python, to, pins)).glob("*.whl")
    )


@functools.cache
def _product_wheel():
    """A directory with a fresh wheel in it."""
    wheels = _temporary_directory()
    _build_wheel(REPOSITORY, wheels)
    return wheels


def _build_wheel(source, wheels):
    """The build tools are cached, to spare the network."""
    requirements = _pyproject()["build-system"]["requires"]
    tools = cached(
        "build-tools",
        (requirements, sys.version),
        lambda directory: _pip("download", f"--dest={directory}", *requirements),
    )
    offline = ["--no-index", f"--find-links={tools}"]
    _pip("wheel", "--no-deps", *offline, f"--wheel-dir={wheels}", source)


def _install(root, opt, wheels):
    """Install a directory of wheels with the system's own Python, which compiles their bytecode."""
    shutil.copytree(wheels, opt / "wheels")
    files = [f"/opt/wheels/{wheel.name}" for wheel in wheels.iterdir()]
    _run_in(
        root, opt, f"{VENV}/bin/pip", "--isolated", "install", "--no-index", "--no-deps", *files
    )
    shutil.rmtree(opt / "wheels")


def _run_in(root, opt, *argv):
    """Run a command in the system at `root` with `opt` as its /opt: a venv cannot be moved."""
    script = 'mount --bind "$1" "$2/opt" && shift && exec chroot "$@"'
    run_on_host("unshare", "--mount", "sh", "-c", script, "sh", opt, root, "env", "-i", *argv)


def _pip(*args):
    run_on_host(sys.executable, "-m", "pip", "--disable-pip-version-check", *args)


def _pyproject():
    return tomlkit.parse((REPOSITORY / "pyproject.toml").read_text()).unwrap()


def _temporary_directory():
    directory = Path(tempfile.mkdtemp(prefix="swarm-product-"))
    atexit.register(shutil.rmtree, directory)
    return directory
