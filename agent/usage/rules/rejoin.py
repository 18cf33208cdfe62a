"""Continues the holds of an earlier daemon, where the meter could not read them at its start."""

from collections.abc import Iterable
from dataclasses import replace

from agent.model.activity import GpuHold, Seconds, Stretch
from agent.usage.records import Batch


def rejoined(batch: Batch, left_open: Iterable[GpuHold]) -> Batch:
    """Returns the batch with each hold that was begun anew joined to the one that it continues.

    The time between the two was held, and it is unknown whether it was busy.
    """
    earlier = {(hold.container, hold.started_at, hold.gpu): hold for hold in left_open}
    holds, gaps = [], []
    for hold in batch.holds:
        first = earlier.get((hold.container, hold.started_at, hold.gpu))
        if first is None or first.id == hold.id:
            holds.append(hold)
            continue
        begun_at = hold.last_seen_uptime - hold.seconds.held
        gap = Seconds(held=max(0.0, begun_at - first.last_seen_uptime))
        end = first.last_seen + gap.held
        gaps.append(Stretch(hold.id, hold.gpu, first.account, first.last_seen, end, gap))
        peaks = [h.peak_memory_bytes for h in (first, hold) if h.peak_memory_bytes is not None]
        holds.append(
            replace(
                hold,
                id=first.id,
                account=hold.account if hold.account.owner else first.account,
                start=first.start,
                seconds=first.seconds.plus(gap).plus(hold.seconds),
                peak_memory_bytes=max(peaks, default=None),
            )
        )
    return replace(batch, holds=tuple(holds), stretches=(*batch.stretches, *gaps))
