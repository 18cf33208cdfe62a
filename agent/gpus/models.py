"""Notices when different models come to share a kind, so that a service may get either."""

import json
import re
from collections.abc import Iterator, Sequence

from agent.gpus import offer
from agent.model.phrases import listing
from agent.model.snapshot import Gpu


def notes(before: Sequence[str], after: Sequence[str], gpus: Sequence[Gpu]) -> Iterator[str]:
    """Yields a note, with the lines of config that part them, for each kind that gains a mix."""
    earlier = _models_by_kind(before, gpus)
    for kind, models in _models_by_kind(after, gpus).items():
        if len(models) > 1 and not models.issubset(earlier.get(kind, ())):
            # The first match wins, and "H100" would match an "H100 NVL" too.
            longest_first = sorted(models, key=lambda model: (-len(model), model))
            rules = (f"    {_kind_for(m)}: {{model: {json.dumps(m)}}}" for m in longest_first)
            yield "\n".join(
                (
                    f"The kind {kind} has different models, {listing(sorted(models))}, and a "
                    "service may get any. To let it choose, add this to the config:",
                    "gpus:",
                    "  kinds:",
                    *rules,
                )
            )


def _models_by_kind(resources: Sequence[str], gpus: Sequence[Gpu]) -> dict[str, set[str]]:
    names = {gpu.uuid: gpu.name for gpu in gpus if gpu.name and not gpu.mig}
    models: dict[str, set[str]] = {}
    for uuid, kind in offer.kinds_by_gpu(resources, list(names)).items():
        if uuid in names:
            models.setdefault(kind, set()).add(names[uuid])
    return models


def _kind_for(model: str) -> str:
    return "-".join(re.findall(r"[A-Z0-9]+", model.upper().removeprefix("NVIDIA "))) or "GPU"
