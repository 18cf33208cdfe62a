"""Times `usage` and `history` over a million holds, and over a queue's many services."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from agent.model.activity import Account, GpuHold, Seconds, Stretch
from agent.usage import write
from agent.usage.records import Batch, HistoryEntry, KnownGpu
from benchmarks.results import Result
from benchmarks.scene import Scene

_HOLDS, _DAYS, _SERVICES, _RUNS = 1_000_000, 90, 200, 5
_JOBS = 40_000  # each is a service of its own
_UUIDS = [f"GPU-{index:08}-0000-0000-0000-000000000000" for index in range(9)]
_QUESTIONS = {
    "usage": ["usage", "--json"],
    "usage-since": ["usage", "--since=89d", "--by=owner"],
    "history": ["history", "--since=90d", "--json"],
    "history-table": ["history", "--since=90d"],
    "history-at": ["history", "--at=89d", "--gpu=3"],
    "history-unused-gpu": ["history", "--since=90d", "--gpu=8"],
}
_OF_JOBS = {"usage-jobs": ["usage"], "usage-jobs-json": ["usage", "--json"]}


def usage(_scene: Scene) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        path, config = Path(folder, "usage.db"), Path(folder, "config.yaml")
        config.write_text(f"paths: {{state: {folder}}}")
        fill(path, _HOLDS, _SERVICES)
        for name, arguments in _QUESTIONS.items():
            seconds = _median_time(config, arguments)
            what = f"`{' '.join(arguments)}` over a million holds"
            yield Result(f"usage-{name}", what, seconds, "s", limit=1.0)
        yield Result("usage-size", "The file of those holds", path.stat().st_size / 2**20, "MiB")
        path.unlink()
        fill(path, _JOBS, _JOBS)
        for name, arguments in _OF_JOBS.items():
            what = f"`{' '.join(arguments)}` over {_JOBS:,} services"
            yield Result(name, what, _median_time(config, arguments), "s", limit=3.0)


def fill(path: Path, count: int, services: int) -> None:
    """Eight GPUs change hands at an even pace, and one hold in twenty has a finding."""
    step = _DAYS * 86400 / count
    turns = random.Random(1).sample(range(count), count)
    first, length = time.time() - (_DAYS * 86400 + 8 * step), 8 * step
    seconds = Seconds(length, length, length / 2)
    gpus = tuple(KnownGpu(uuid, str(index), uuid) for index, uuid in enumerate(_UUIDS))
    for chunk in range(0, count, 50_000):
        holds, stretches, entries = [], [], []
        for key in range(chunk, min(chunk + 50_000, count)):
            n, start, gpu = turns[key] % services, first + key * step, _UUIDS[key % 8]
            account, end = Account(f"stack{n % 20}", f"job{n}", f"user{n % 30}"), start + length
            who = (f"{key:064x}", "2026-01-01T00:00:00.000000000Z", f"job{n}.1", account)
            holds.append(GpuHold(key, gpu, *who, start, end, 0.0, seconds, ended=True))
            stretches.append(Stretch(key, gpu, account, start, end, seconds))
            if key % 20 == 0:
                message = f"job{n}.1 was assigned GPU 0 but can also reach GPU 1."
                entries.append(
                    HistoryEntry(start, "finding_opened", message, (gpu,), "over-exposed")
                )
        write.write(path, Batch(tuple(entries), gpus, tuple(stretches), tuple(holds)))


def _median_time(config: Path, arguments: list[str]) -> float:
    command = [sys.executable, "-m", "agent", "--config", str(config), *arguments]
    return statistics.median(_timed(command) for _ in range(_RUNS))


def _timed(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start
