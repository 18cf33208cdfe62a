"""Turns a matrix from `nvidia-smi topo -m` into records for the NVML stand-in."""

PCIE_LEVELS = {"X": 0, "PIX": 10, "PXB": 20, "PHB": 30, "NODE": 40, "SYS": 50}
SWITCH = -1


def unlinked(count):
    """The matrix of GPUs that share neither an NVLink nor a socket."""
    return [["X" if gpu == other else "SYS" for other in range(count)] for gpu in range(count)]


def ancestor_records(matrix, numa=None):
    for gpu, row in enumerate(matrix):
        for other, cell in enumerate(row):
            same_socket = numa is None or numa[gpu] == numa[other]
            yield f"ancestor {gpu} {other} {_pcie_level(cell, same_socket)}"


def _pcie_level(cell, same_socket):
    if _link_count(cell):  # An NV cell hides the PCIe level, which NVML reports all the same.
        return PCIE_LEVELS["NODE" if same_socket else "SYS"]
    return PCIE_LEVELS[cell]


def link_ends(row, nvswitch):
    """What is at the far end of each of one GPU's NVLinks."""
    counts = [_link_count(cell) for cell in row]
    if nvswitch:  # NV<n> then means n links in all, not n to each peer.
        return [SWITCH] * max(counts)
    return [peer for peer, count in enumerate(counts) for _ in range(count)]


def _link_count(cell):
    return int(cell.removeprefix("NV")) if cell.startswith("NV") else 0
