"""A queue of jobs that run once, and that each write down which GPUs they had."""

import itertools
import shlex

from rig.wait import wait_for

ONCE = "--restart-condition=none"
_FOLDER = "/run/jobs"


class Jobs:
    def __init__(self, manager, *nodes):
        self._manager, self._nodes, self.names = manager, nodes or (manager,), []
        self._numbers = itertools.count()
        for node in self._nodes:
            node.run("mkdir", "-p", _FOLDER)

    def submit(self, count=1, seconds=0.3, args=(), **options):
        """Returns their names."""
        names = [f"job{next(self._numbers)}" for _ in range(count)]
        self.names += names
        for name in names:
            script = f"echo {name} /dev/nvidia[0-9]* >>/out/runs; exec sleep {seconds}"
            flags = [ONCE, f"--mount=type=bind,src={_FOLDER},dst=/out", *args]
            flags.append(f"--entrypoint=sh -c {shlex.quote(script)}")
            self._manager.create_service(name, args=flags, wait=False, **options)
        return names

    def runs(self):
        """Each start so far, as (job, node, index of its one GPU), in order on each node."""
        found = []
        for node in self._nodes:
            if node.path(f"{_FOLDER}/runs").exists():
                for name, device in map(str.split, node.read(f"{_FOLDER}/runs").splitlines()):
                    found.append((name, node, int(device.removeprefix("/dev/nvidia"))))
        return found

    def states(self, names=None):
        """Of every task that they have had."""
        columns = "--format={{.CurrentState}}"
        lines = self._manager.docker("service", "ps", columns, *names or self.names).splitlines()
        return sorted(line.split()[0] for line in lines)

    def finish(self, timeout=120):
        """Waits until each has run once and succeeded. Returns the (node, GPU)s that they had."""
        __tracebackhide__ = True

        def are_over():
            states = self.states()
            has_failed = {"Failed", "Rejected"}.intersection(states)
            return has_failed or states == ["Complete"] * len(self.names)

        try:
            wait_for(are_over, "the jobs to end", timeout)
            assert self.states() == ["Complete"] * len(self.names)
        except AssertionError as error:
            tasks = self._manager.docker("service", "ps", "--no-trunc", *self.names)
            raise AssertionError(f"{error}\n{tasks}") from None
        runs = self.runs()
        assert sorted(name for name, *_ in runs) == sorted(self.names)
        return {(node, gpu) for _, node, gpu in runs}
