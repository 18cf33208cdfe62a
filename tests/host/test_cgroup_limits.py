"""When a limit is near, by cgroup v2's files. tests/node has the kernel's own, on v1."""

import pytest

from agent.host.linux.cgroup_limits import HOLD, Limits, NearLimit

MIB = 2**20


def memory(used, **stat):
    lines = "".join(f"{name} {size * MIB}\n" for name, size in stat.items())
    return {"memory.max": 100 * MIB, "memory.current": used * MIB, "memory.stat": lines}


def cpu(periods, throttled, quota=50_000):
    stat = f"usage_usec 1\nnr_periods {periods}\nnr_throttled {throttled}\n"
    return {"cpu.max": f"{quota} 100000", "cpu.stat": stat}


class Tree:
    def __init__(self, root):
        self.root, self.job, self.now = root, root / "jobs.slice/job", 0
        self.job.mkdir(parents=True)
        self._limits = Limits(lambda: self.now)

    def near(self, files, where=None):
        for name, value in files.items():
            ((where or self.job) / name).write_text(f"{value}".rstrip() + "\n")
        return self._limits.near([self.job], self.root).get(self.job)


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.mark.parametrize("on_ancestor", [False, True])
@pytest.mark.parametrize(
    ("files", "resource"),
    [
        ({}, None),
        ({"pids.max": "max", "memory.max": "max", "cpu.max": "max 100000"}, None),
        ({"pids.max": 20, "pids.current": 12}, None),
        ({"pids.max": 20, "pids.current": 13}, "pids"),
        ({"pids.max": 1000, "pids.current": 901}, "pids"),
        (memory(90), None),
        (memory(99, anon=98, inactive_file=1), "memory"),
        (memory(100, anon=60, active_file=2, inactive_file=38), None),
        (memory(100, file=100, shmem=100), "memory"),
        (cpu(3, 3), None),  # as at many a container's start
        (cpu(1000, 100), None),
        (cpu(1000, 900), "CPU"),
    ],
)
def test_what_is_near(tree, files, resource, on_ancestor):
    where = tree.job.parent if on_ancestor else tree.job
    assert tree.near(files, where) == (resource and NearLimit(resource, where))


def test_a_jobs_own_peak_counts_but_not_an_ancestors(tree):
    files = {"pids.max": 100, "pids.current": 5, "pids.peak": 100}
    assert not tree.near(files, tree.job.parent)
    assert tree.near(files)


def test_a_limit_stays_near_for_a_while_unless_it_is_raised(tree):
    assert tree.near(memory(99))
    tree.now = HOLD - 1
    assert tree.near(memory(10))
    tree.now = HOLD
    assert not tree.near(memory(10))
    assert tree.near(memory(99))
    assert not tree.near({"memory.max": 200 * MIB})


def test_throttling_is_judged_by_what_happened_lately(tree):
    assert not tree.near(cpu(10_000, 0))
    assert tree.near(cpu(10_050, 50))


def test_a_raised_quota_is_not_charged_with_earlier_throttling(tree):
    assert tree.near(cpu(1000, 1000))
    assert not tree.near(cpu(1010, 1000, quota=400_000))
