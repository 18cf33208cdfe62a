"""Link scores for real hosts, and for larger ones built from them."""

import json
from pathlib import Path

from agent.allocation.placement import link_score

FOLDER = Path(__file__).with_name("topologies")
HOSTS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def scores_of(name):
    host = HOSTS[name]
    gpus = range(host["gpus"])
    return tuple(tuple(0 if a == b else _score(host, a, b) for b in gpus) for a in gpus)


def doubled(scores):
    """Two such boards in one host, with their GPUs numbered alternately."""
    gpus = range(2 * len(scores))
    far = link_score("SYS", 0, False)
    return tuple(tuple(far if (a - b) % 2 else scores[a // 2][b // 2] for b in gpus) for a in gpus)


def _score(host, a, b):
    if "matrix" not in host:
        return link_score(host["pcie"][a][b], host["nvlinks"][a][b], False)
    cell, near = host["matrix"][a][b], host["numa"][a] == host["numa"][b]
    if cell.startswith("NV"):
        return link_score("NODE" if near else "SYS", int(cell[2:]), near)
    return link_score(cell, 0, near)
