"""Builds a .deb and an .rpm for this machine's processor, each with its own Python.

The gate starts Python for every GPU container, so a distribution's upgrade must not break it. This
needs micromamba, dpkg-deb and rpmbuild, and no root.
"""

import argparse
import hashlib
import json
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

NAME = "swarm-gpu-agent"
HOME = Path("/usr/lib", NAME)
PYTHON = "python3.13"
SUMMARY = "Gives each Docker Swarm task the GPUs it was promised, and no others"
HERE = Path(__file__).resolve().parent
_DEBIAN_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}
_COMMANDS = {NAME: "agent.cli.main", "docker-gpu": "agent.cli.docker_plugin"}
_UNUSED = (
    *("conda-meta", "include", "man", "share", "compiler_compat", "*-conda-linux-gnu", "sbin"),
    *("lib/*.a", "lib/pkgconfig", "lib/cmake", "lib/terminfo", "lib/libpython*"),
    *("lib/tcl*", "lib/tk*", "lib/itcl*", "lib/tdbc*", "lib/thread*", "lib/libtcl*", "lib/libtk*"),
    *("lib/libreadline*", "lib/libhistory*", f"lib/{PYTHON}/lib-dynload/readline*"),
    *(f"lib/{PYTHON}/{name}" for name in ("idlelib", "tkinter", "turtledemo", "ensurepip", "test")),
    *(f"lib/{PYTHON}/config-*", f"lib/{PYTHON}/site-packages/pip*"),
)


class Tree(NamedTuple):
    """Holds the files that both packages carry, below `root`."""

    root: Path
    version: str
    release: str  # names its folder, so that two builds of one version are kept apart


def main() -> None:
    """Builds the packages that the command line asks for, and prints their paths."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=HERE.parent, help="a clone of the project")
    parser.add_argument("--into", type=Path, default=HERE.parent / "dist")
    parser.add_argument("--only", choices=("deb", "rpm"))
    options = parser.parse_args()
    formats = {"deb": ("dpkg-deb", _build_deb), "rpm": ("rpmbuild", _build_rpm)}
    wanted = [formats[name] for name in formats if options.only in (None, name)]
    for tool in ("micromamba", *(tool for tool, _ in wanted)):
        if shutil.which(tool) is None:
            sys.exit(f"This needs {tool}, which is not on the PATH.")
    options.into.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tree = _build_tree(options.source.resolve(), Path(scratch))
        for _, build in wanted:
            print(build(tree, options.into.resolve()))


def _build_tree(source: Path, scratch: Path) -> Tree:
    pip: list[str | Path] = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    _run(*pip, "wheel", "--no-deps", f"--wheel-dir={scratch}", source)
    (wheel,) = scratch.glob("*.whl")
    version, pins = wheel.name.split("-")[1], HERE.parent / "constraints.txt"
    digest = hashlib.sha256(wheel.read_bytes() + pins.read_bytes()).hexdigest()
    tree = Tree(scratch / "root", version, f"{version}-{digest[:8]}")
    staged = tree.root / HOME.relative_to("/") / "packaged" / tree.release
    final, python = HOME / "releases" / tree.release, staged / "bin" / PYTHON

    create = ("micromamba", "create", "--yes", "--override-channels", "--channel=conda-forge")
    wanted = f"python={PYTHON.removeprefix('python')}"
    _run(*create, "--always-copy", f"--prefix={staged}", f"--relocate-prefix={final}", wanted)
    install = ("install", "--no-compile", "--only-binary=:all:", f"--constraint={pins}", wheel)
    _run(*pip, f"--python={python}", *install)
    _keep_licences(staged)
    _trim(staged)
    for command, module in _COMMANDS.items():
        script = f"#!{final}/bin/{PYTHON} -I\nfrom {module} import main\n\nmain()\n"
        _write_program(staged / "bin" / command, script)
    # Unchecked, as a package manager may change the sources' times.
    compile_all = ("-m", "compileall", "-q", "-f", "-j0", "--invalidation-mode=unchecked-hash")
    _run(python, "-B", *compile_all, "-s", staged, "-p", final, staged / "lib" / PYTHON)
    _run(python, "-I", "-B", "-c", "import ctypes, sqlite3, ssl, agent.daemon.main")

    link = tree.root / "usr/bin" / NAME
    link.parent.mkdir()
    link.symlink_to(HOME / "current/bin" / NAME)
    _run("chmod", "-R", "a+rX,go-w", tree.root)
    return tree


def _keep_licences(staged: Path) -> None:
    for record in staged.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        licences = Path(package["extracted_package_dir"], "info/licenses")
        if licences.is_dir():
            shutil.copytree(licences, staged / "licenses" / package["name"])


def _trim(staged: Path) -> None:
    unused = [path for pattern in _UNUSED for path in staged.glob(pattern)]
    unused += [path for path in staged.glob("bin/*") if path.name != PYTHON]
    unused += [*staged.rglob("__pycache__"), *staged.rglob("direct_url.json")]
    _run("rm", "-rf", "--", *unused)


def _build_deb(tree: Tree, into: Path) -> Path:
    machine, control = _DEBIAN_MACHINES[platform.machine()], tree.root / "DEBIAN"
    control.mkdir()
    control.chmod(0o755)
    (control / "control").write_text(
        f"Package: {NAME}\nVersion: {tree.version}\nArchitecture: {machine}\nSection: admin\n"
        f"Priority: optional\nMaintainer: The {NAME} project\nDepends: libc6\n"
        f"Description: {SUMMARY}\n"
    )
    for name, call in (
        ("postinst", '[ "$1" != configure ] || activate'),
        ("prerm", '[ "$1" != remove ] || deactivate'),
        ("postrm", '[ "$1" != remove ] || clear_away'),
    ):
        _write_program(control / name, f"#!/bin/sh\n{_hook(tree, call)}")
    package = into / f"{NAME}_{tree.version}_{machine}.deb"
    _run("dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", tree.root, package)
    shutil.rmtree(control)
    return package


def _build_rpm(tree: Tree, into: Path) -> Path:
    # The argument of a script is the number of releases that will be left.
    calls = {
        "post": "activate",
        "preun": '[ "$1" != 0 ] || deactivate',
        "postun": '[ "$1" != 0 ] || clear_away',
    }
    scripts = (f"%{name}\n{_hook(tree, call).replace('%', '%%')}" for name, call in calls.items())
    spec = tree.root.with_name("package.spec")
    package = f"{NAME}-{tree.version}-1.{platform.machine()}.rpm"
    spec.write_text(
        f"Name: {NAME}\nVersion: {tree.version}\nRelease: 1\nSummary: {SUMMARY}\n"
        f"License: Unspecified\nAutoReqProv: no\nRequires: glibc\n%description\n{SUMMARY}.\n"
        f"%install\ncp -al {tree.root}/. %{{buildroot}}\n"
        f"%files\n/usr/bin/{NAME}\n{HOME}\n{''.join(scripts)}"
    )
    macros = {
        "_topdir": tree.root.with_name("rpm"),
        "_rpmdir": into,
        "_build_name_fmt": package,
        "_buildhost": "localhost",
        "_binary_payload": "w9.zstdio",
        "_build_id_links": "none",
        "__os_install_post": "%{nil}",  # which would strip and recompile the files
        "__arch_install_post": "%{nil}",
    }
    _run("rpmbuild", "-bb", *(f"--define={name} {value}" for name, value in macros.items()), spec)
    return into / package


def _hook(tree: Tree, call: str) -> str:
    hooks = (HERE / "hooks.sh").read_text().replace("@HOME@", str(HOME))
    return f"set -e\n{hooks.replace('@RELEASE@', tree.release)}\n{call}\n"


def _write_program(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


def _run(*argv: str | Path) -> None:
    command = [str(word) for word in argv]
    result = subprocess.run(command, capture_output=True, text=True, cwd="/")
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{(result.stdout + result.stderr)[-4000:]}")


if __name__ == "__main__":
    main()
