"""Names the device nodes through which a container reaches a GPU."""

# The N of /dev/nvidiaN, or another node's path under /dev.
Node = int | str

NVIDIA_MAJOR = 195
GPU_MINORS = range(248)  # above are nvidiactl and its like
DXG = "dxg"  # on WSL, the one node for all GPUs
CAPS_FOLDER = "nvidia-caps"
MIG_CAP_MINORS = range(3, 4323)  # the others manage or monitor, and give no instance


def cap(minor: int) -> Node:
    """Returns the nvidia-caps node with this minor. A MIG instance needs two of them."""
    return f"{CAPS_FOLDER}/nvidia-cap{minor}"


def path(node: Node) -> str:
    """Returns a device node's absolute path."""
    return f"/dev/nvidia{node}" if isinstance(node, int) else f"/dev/{node}"
