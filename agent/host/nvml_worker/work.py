"""Judges whether a GPU has worked, and which of its processes did."""

from collections.abc import Set
from typing import Any

from agent.host.nvml_worker import samples
from agent.host.nvml_worker.samples import Moment, WorkVerdict


class WorkMeter:
    """Follows one whole GPU. It makes expensive calls only in a thorough reading, and in doubt."""

    def __init__(self) -> None:
        self._read_at: Moment | None = None
        self._judged_at: Moment | None = None
        self._process_judged_at: dict[int, Moment | None] = {}
        self._shared = False  # it had several processes since its last verdict
        self._unclaimed = False  # it did work while shared, and NVML was not yet asked whose
        self._stamps: dict[int, int | None] = {}  # NVML's last answer to that
        self._quiet: set[int] = set()  # the processes that showed no work when last checked

    def read(
        self, handle: Any, pids: Set[int], busy: bool, now: Moment, thorough: bool
    ) -> tuple[WorkVerdict, dict[int, WorkVerdict]]:
        """Returns the verdict on the GPU, and by PID those on the processes that have one."""
        self._follow(pids, now)
        gpu = WorkVerdict()
        if busy:
            gpu = WorkVerdict(True, samples.span(self._judged_at, now))
        elif thorough:
            gpu = samples.look_back(handle, self._judged_at, now)
        processes = self._share_out(handle, gpu, now, thorough)
        if gpu.worked is not None:
            self._judged_at, self._shared = now, False
        self._process_judged_at |= dict.fromkeys(processes, now)
        return gpu, processes

    def _follow(self, pids: Set[int], now: Moment) -> None:
        known = self._process_judged_at
        self._shared = self._shared or len(known.keys() | pids) > 1
        self._process_judged_at = {pid: known.get(pid, self._read_at) for pid in pids}
        self._read_at = now

    def _share_out(
        self, handle: Any, gpu: WorkVerdict, now: Moment, thorough: bool
    ) -> dict[int, WorkVerdict]:
        if gpu.worked:
            self._unclaimed = self._shared
        if self._unclaimed:
            return self._ask_who_worked(handle, self._spans(now)) if thorough else {}
        if gpu.worked is None:
            return {}
        spans = self._spans(now)
        self._quiet = set() if gpu.worked else set(spans)
        return {pid: WorkVerdict(gpu.worked, min(span, gpu.span)) for pid, span in spans.items()}

    def _spans(self, now: Moment) -> dict[int, float]:
        return {pid: samples.span(at, now) for pid, at in self._process_judged_at.items()}

    def _ask_who_worked(self, handle: Any, spans: dict[int, float]) -> dict[int, WorkVerdict]:
        """Asks NVML which processes of a shared GPU did its work.

        NVML can miss a process, so one is idle only if it showed no work twice in a row. One whose
        utilisation rounds to 0% stays unknown, and so does its container's.

        Work is new if its stamp differs from the last answer's, which holds under any clock.
        """
        before, stamps = self._stamps, samples.last_work(handle)
        workers = {pid for pid in spans if stamps.get(pid) not in (None, before.get(pid))}
        quiet = set()
        if workers:  # work that is nobody's could be anybody's
            vague = {pid for pid, stamp in stamps.items() if stamp is None}
            quiet = spans.keys() - workers - vague
        verdicts = dict.fromkeys(spans, WorkVerdict())
        verdicts |= {pid: WorkVerdict(True, spans[pid]) for pid in workers}
        verdicts |= {pid: WorkVerdict(False, spans[pid]) for pid in quiet & self._quiet}
        self._stamps, self._quiet, self._unclaimed = stamps, quiet, False
        return verdicts
