"""How messages name GPUs, containers and lists of things."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from agent.allocation.assignment import ALL

if TYPE_CHECKING:  # `status` needs these phrases, and has no time to import the records
    from agent.model.snapshot import Container, Gpu

TURN_ON_THE_GATE = "turn on the gate (set `gate.enabled: true`, then run `swarm-gpu-agent sync`)"


def listing(items: Iterable[object], most: int = 8, last_word: str = "and") -> str:
    """As in: a, b and c."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return f" {last_word} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def short_uuid(uuid: str) -> str:
    return uuid[:12]


def gpu_numbers(uuids: Iterable[str], gpus: Sequence[Gpu]) -> list[str]:
    """Indexes, as nvidia-smi shows them; the UUID's start where the index is not known."""
    wanted = set(uuids)
    known = [gpu.number for gpu in gpus if gpu.uuid in wanted]
    return known + sorted(map(short_uuid, wanted.difference(gpu.uuid for gpu in gpus)))


def name_gpus(uuids: Iterable[str], gpus: Sequence[Gpu]) -> str:
    numbers = gpu_numbers(uuids, gpus)
    if numbers == [ALL]:
        return "every GPU"
    if all(gpu.number != numbers[0] for gpu in gpus):
        return listing(numbers)
    return f"GPU{'s' if len(numbers) > 1 else ''} {listing(numbers)}"


def name_container(container: Container) -> str:
    return f"{container.title} ({container.id[:12]})"
