"""Finds signs of an NVIDIA device that need no working driver."""

from pathlib import Path

_VENDOR = "0x10de"
# Cards, WSL, and the GPUs of Jetsons, which are not on the PCI bus.
_NODES = ("nvidia[0-9]*", "dxg", "nvgpu", "nvhost-gpu")


def may_be_present(root: Path = Path("/")) -> bool:
    """Tells whether the PCI bus or /dev shows an NVIDIA device. An unreadable bus is a yes."""
    try:
        vendors = [file.read_text().strip() for file in root.glob("sys/bus/pci/devices/*/vendor")]
    except OSError:
        return True
    return _VENDOR in vendors or any(any(root.glob(f"dev/{name}")) for name in _NODES)
