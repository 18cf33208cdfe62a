"""Installs and configures the stand-in NVIDIA Container Toolkit in a node's file tree."""

import shutil
from pathlib import Path

SOURCES = Path(__file__).with_name("fake_toolkit")
VERSIONS = ("1.17.9", "1.18.1", "1.18.2", "1.19.0")
SWARM_RESOURCE = "DOCKER_RESOURCE_NVIDIA-GPU"

RUNTIME = "nvidia-container-runtime"
HOME = "usr/lib/fake-toolkit"
CONFIG = "etc/nvidia-container-runtime/config.toml"
SHIPPED_SWARM_SETTING = '#swarm-resource = "DOCKER_RESOURCE_GPU"'
CONFIG_TEMPLATE = """\
#accept-nvidia-visible-devices-envvar-when-unprivileged = true
disable-require = false
{swarm_setting}

[nvidia-container-cli]
load-kmods = true

[nvidia-container-runtime]
log-level = "info"
mode = "{mode}"
runtimes = ["runc", "crun"]
"""


def install_toolkit(root, version):
    for directory in (root / "usr/bin", root / HOME, (root / CONFIG).parent):
        directory.mkdir(parents=True, exist_ok=True)
    for program in SOURCES.glob("nvidia-*"):
        shutil.copy(program, root / "usr/bin")
    for mode in ("legacy", "cdi"):
        shutil.copy(SOURCES / RUNTIME, root / "usr/bin" / f"{RUNTIME}.{mode}")
    shutil.copy(SOURCES / "inject_gpus.py", root / HOME)
    configure_toolkit(root, version)


def configure_toolkit(root, version, swarm_resource=SWARM_RESOURCE, mode="auto", reports=None):
    assert version in VERSIONS, f"the stand-in toolkit imitates only {VERSIONS}"
    setting = f'swarm-resource = "{swarm_resource}"' if swarm_resource else SHIPPED_SWARM_SETTING
    (root / CONFIG).write_text(CONFIG_TEMPLATE.format(swarm_setting=setting, mode=mode))
    (root / HOME / "version").write_text(f"{version}\n")
    (root / HOME / "reported-version").write_text(f"{reports or version}\n")
