"""Names GPUs, containers and lists of things, so that all messages do it alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from agent.allocation.assignment import ALL

if TYPE_CHECKING:  # `status` needs these phrases, and has no time to import the records
    from agent.model.snapshot import Container, Gpu

TURN_ON_THE_GATE = "turn on the gate (set `gate.enabled: true`, then run `swarm-gpu-agent sync`)"


def listing(items: Iterable[object], most: int = 8, last_word: str = "and") -> str:
    """Joins items as in "a, b and c". A list longer than `most` ends as in "and 3 more"."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return f" {last_word} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def counted(number: int, noun: str) -> str:
    """Puts a number before a noun, as in "1 task" or "2 tasks"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def short_uuid(uuid: str) -> str:
    """Returns a UUID's first 12 characters, as messages show it."""
    return uuid[:12]


def gpu_numbers(uuids: Iterable[str], gpus: Sequence[Gpu]) -> list[str]:
    """Returns the GPUs' indexes as nvidia-smi shows them, or a short UUID for an unknown GPU."""
    wanted = set(uuids)
    known = [gpu.number for gpu in gpus if gpu.uuid in wanted]
    return known + sorted(map(short_uuid, wanted.difference(gpu.uuid for gpu in gpus)))


def name_gpus(uuids: Iterable[str], gpus: Sequence[Gpu]) -> str:
    """Names one or more GPUs for a message, as in "GPUs 0 and 1"."""
    numbers = gpu_numbers(uuids, gpus)
    if numbers == [ALL]:
        return "every GPU"
    if all(gpu.number != numbers[0] for gpu in gpus):
        return listing(numbers)
    return f"GPU{'s' if len(numbers) > 1 else ''} {listing(numbers)}"


def name_container(container: Container) -> str:
    """Names a container for a message, by its title and its short id."""
    return f"{container.title} ({container.id[:12]})"
