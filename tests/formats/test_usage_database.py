"""A database that a release wrote must open whole, and take more. Never edit the sample."""

import shutil
from pathlib import Path

from agent.model.activity import Seconds
from agent.usage import read, write
from agent.usage.rules import entries
from rig.scenes import A, B
from tests.usage.metering import EPOCH, hold


def test_the_first_format(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("v1") / "usage.db", tmp_path))
    write.record(path, entries.uncordon(B, EPOCH + 30))
    history = read.history(path, 0)
    progress = {"idle_seconds": 1800, "has_processes": True, "peak_memory_bytes": 2**31}
    progress |= {"seconds": Seconds(7200, 5400, 3600), "started_at": "2027-01-15T08:00:00Z"}
    assert history.holds == (
        hold(1, 0, 7200, ended=False, **progress),
        hold(2, 0, 1800, B, "notebook", ("", "", "bo"), seconds=Seconds(1800)),
    )
    assert [(entry.event, entry.message, entry.gpus) for entry in history.entries] == [
        ("agent_started", "", ()),
        ("cordon", "fan", (B,)),
        ("finding_opened", "train.1 is idle.", (A,)),
        ("uncordon", "", (B,)),
    ]
    assert history.gpus == ((A, "0", A), (B, "1", B))
    assert read.usage(path, None, "owner").rows == {"ana": (7200, 5400, 3600), "bo": (1800, 0, 0)}
