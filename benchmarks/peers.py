"""nvitop and nvitop-exporter, in an environment of their own inside a node."""

import platform
import shutil
import sys
from pathlib import Path

from rig.cache import cached
from rig.node import Node
from rig.process import run_on_host
from rig.product import VENV

_PINS = Path(__file__).with_name("peers.txt")
_HOME, _WHEELS = "/opt/peers", "/opt/peer-wheels"
NVITOP, EXPORTER = f"{_HOME}/bin/nvitop", f"{_HOME}/bin/nvitop-exporter"


def install(node: Node) -> None:
    """By the node's own Python, which compiles their bytecode as it did the agent's."""
    python = node.run("python3", "--version").stdout.split()[1]

    def download(folder: Path) -> None:
        target = (f"--python-version={python}", "--only-binary=:all:", f"--dest={folder}")
        run_on_host(sys.executable, "-m", "pip", "download", *target, f"--requirement={_PINS}")

    wheels = cached("peers", (_PINS.read_text(), python, platform.machine()), download)
    shutil.copytree(wheels, node.path(_WHEELS))
    node.run("python3", "-m", "venv", "--without-pip", _HOME)
    pip = (f"{VENV}/bin/pip", "--isolated", f"--python={_HOME}/bin/python")
    files = (f"{_WHEELS}/{wheel.name}" for wheel in wheels.iterdir())
    node.run(*pip, "install", "--no-index", *files, timeout=300)
