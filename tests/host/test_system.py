"""The smaller adapters: /proc and stored records."""

import subprocess
from dataclasses import dataclass, replace

import pytest

from agent.host.linux import procfs
from agent.host.store import Store
from agent.util.errors import NoAnswerError
from rig.wait import wait_for


def test_a_zombie_is_gone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert procfs.process(child.pid).pid == child.pid
        child.kill()
        wait_for(lambda: procfs.process(child.pid) is None, "the unreaped child to count as gone")


@dataclass(frozen=True)
class Tally:
    count: int = 0


def test_a_store_is_shared_and_versioned(tmp_path):
    writer, reader = (Store(tmp_path / "state/tally.json", Tally()) for _ in range(2))
    assert reader.read() == Tally(0)
    writer.update(lambda tally: replace(tally, count=2))
    assert reader.read() == Tally(2)
    assert '"version": 1' in reader.path.read_text()


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "count": "x"}'])
def test_an_unreadable_store_is_neither_empty_nor_overwritten(tmp_path, text):
    store = Store(tmp_path / "tally.json", Tally())
    store.path.write_text(text)
    with pytest.raises(NoAnswerError, match="Cannot read"):
        store.update(lambda _: Tally(1))
    assert store.path.read_text() == text
