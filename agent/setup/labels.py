"""Works out the engine labels that describe a node's GPUs, for use in placement constraints.

A changed label can evict tasks, and any reload of dockerd applies the file's. So they tell only of
hardware, and go into the file only while dockerd is down or about to be.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

from agent.gpus.kinds import model_of
from agent.model.daemon_json import DaemonJson
from agent.model.phrases import listing
from agent.model.snapshot import Gpu, Snapshot

KEY, FLAG = "labels", "label"
# Without it, labels with the names below are somebody else's, and stay when the key is off.
MARK = "gpu.described-by=swarm-gpu-agent"
_OUR_NAME = re.compile(r"gpu\.(described-by|model(\.[^=]+)?|memory\.\d+gb|nvlink\.\d+)=")
# In decimal GB, of which every card has at least as many as its name says.
_MEMORY_STEPS = (8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 94, 96, 141, 180, 192, 288)


def describing(gpus: tuple[Gpu, ...]) -> tuple[str, ...]:
    """Returns the labels for these GPUs' models, memory and NVLink groups.

    A constraint knows only `==`, so each threshold is a label of its own.
    """
    models = sorted({_slug(model_of(gpu)) for gpu in gpus} - {""})
    found = [MARK, *(f"gpu.model.{model}=true" for model in models)]
    if len(models) == 1:
        found.insert(1, f"gpu.model={models[0]}")
    # Instances come and go, so a GPU in MIG mode promises no memory.
    least = min((gpu.memory_bytes or 0 if _is_whole(gpu) else 0 for gpu in gpus), default=0)
    found += (f"gpu.memory.{step}gb=true" for step in _MEMORY_STEPS if least >= step * 10**9)
    found += (f"gpu.nvlink.{size}=true" for size in _group_sizes(tuple(filter(_is_whole, gpus))))
    return tuple(found)


def wanted(snapshot: Snapshot, enabled: bool) -> tuple[str, ...] | None:
    """Returns the labels that the agent should have on this node.

    None means that they stay as they are, since a fault may hide a GPU or a link.
    """
    if not enabled:
        return ()
    if not snapshot.gpus_complete or snapshot.xids:
        return None
    return describing(snapshot.gpus)


def to_write(snapshot: Snapshot) -> tuple[str, ...] | None:
    """Returns what `wanted` does, or None where the labels are not the agent's to write."""
    enabled = snapshot.dockerd.wants_labels if snapshot.dockerd else None
    return None if enabled is None else wanted(snapshot, enabled)


def pending(snapshot: Snapshot) -> str:
    """Says how a restart by the agent would change the labels, in words that follow "it"."""
    ours = to_write(snapshot)
    if ours is None or snapshot.engine is None:
        return ""
    return difference(snapshot.engine.labels, merged(snapshot.engine.labels, ours))


def difference(before: Iterable[str], after: Iterable[str]) -> str:
    """Says which labels are added and which dropped. The text is empty if none are."""
    old, new = dict.fromkeys(before), dict.fromkeys(after)
    changes = (
        ("adds", [label for label in new if label not in old]),
        ("drops", [label for label in old if label not in new]),
    )
    return "; ".join(
        f"{verb} the engine labels {listing(sorted(each, key=MARK.__eq__), most=3)}"
        for verb, each in changes
        if each
    )


def merged(labels: Sequence[str], ours: Sequence[str]) -> list[str]:
    """Returns the labels with `ours` in place of the agent's earlier ones."""
    if not ours and MARK not in labels:
        return list(labels)
    if ours and _about("gpu.model", labels) == _about("gpu.model", ours):
        # NVML shows a link that is down as no link, and that is state, not hardware.
        ours = [*ours, *sorted(_about("gpu.nvlink.", labels).difference(ours))]
    if set(with_our_names(labels)) == set(ours):
        return list(labels)
    return [*(label for label in labels if not _OUR_NAME.match(label)), *ours]


def with_our_names(labels: Iterable[str]) -> tuple[str, ...]:
    """Returns the labels that have names which the agent uses, whoever wrote them."""
    return tuple(label for label in labels if _OUR_NAME.match(label))


def in_file(settings: Mapping[str, Any]) -> list[str]:
    """Returns the labels in daemon.json, or none if that key is not a list."""
    listed = settings.get(KEY)
    return list(map(str, listed)) if isinstance(listed, list) else []


def written(file: DaemonJson, ours: Sequence[str] | None) -> DaemonJson:
    """Returns the file with `ours` as the agent's labels.

    A malformed key is left for dockerd to name.
    """
    before = in_file(file.settings)
    if ours is None or (file.settings.get(KEY) or []) != before:
        return file
    after = merged(before, ours)
    if after == before:
        return file
    return file.with_settings({KEY: after}) if after else file.without([KEY])


def _about(subject: str, labels: Iterable[str]) -> set[str]:
    return {label for label in with_our_names(labels) if label.startswith(subject)}


def _is_whole(gpu: Gpu) -> bool:
    return not (gpu.mig or gpu.mig_enabled)


def _slug(model: str) -> str:
    """Spells a model in the characters that a constraint's key may have."""
    return "-".join(re.findall(r"[a-z0-9]+", model.lower())).removeprefix("nvidia-")


@lru_cache(maxsize=4)
def _group_sizes(gpus: tuple[Gpu, ...]) -> tuple[int, ...]:
    """Returns each N for which some N GPUs all have NVLink to one another."""
    linked = set(_linked_pairs(gpus))
    sizes = []
    for size in range(2, len(gpus) + 1):
        groups = combinations(range(len(gpus)), size)
        if not any(linked.issuperset(combinations(group, 2)) for group in groups):
            break
        sizes.append(size)
    return tuple(sizes)


def _linked_pairs(gpus: Sequence[Gpu]) -> Iterator[tuple[int, int]]:
    for (first, one), (second, other) in combinations(enumerate(gpus), 2):
        is_direct = any(link.peer == other.uuid and link.nvlinks for link in one.links)
        if is_direct or (one.switch_links and other.switch_links):
            yield first, second
