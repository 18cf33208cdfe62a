"""How often each thing that the scene is meant to try has really happened."""

from collections import Counter
from collections.abc import Iterable, Iterator

from soak.swarm.truth import LEASED, MIG, Run, SiteTruth
from soak.swarm.verdict import contemporaries

BY_COUNT = "Tasks that reserved by count"
BY_UUID = "Tasks that reserved by UUID"
ON_MIG = "Tasks on MIG instances"
WIDE = "Containers with several GPUs"
TASK_LEASE = "Leases by tasks"
PLAIN_LEASE = "Leases outside Swarm"
SHARED_LEASE = "Pairs that shared a named lease"
DOUBLE_BOOKING = "UUIDs that Swarm gave out twice"
REPEAT = "Tasks to which Swarm named one UUID twice"
ELECTION = "Elections that changed the leader"
CORDON = "Cordons"
QUEUE = "Queues beside a withheld GPU"
BESIDE_CORDON = "Starts beside a cordoned GPU"
SLOW_STOP = "Slow shutdowns"
PIDS_LIMIT = "Jobs at their pids limit"
MEMORY_LIMIT = "Jobs at their memory limit"
DRIFT = "Planted drifts"
KILL = "Kills"
REPLACEMENT = "Replacements that ran"
FAILED_BY = {"gate": "Starts that the gate refused", "runtime": "Starts that failed in the runtime"}
AGENT_RESTART = "Holds that outlasted their agent"
ALL = (
    *(BY_COUNT, BY_UUID, ON_MIG, WIDE, TASK_LEASE, PLAIN_LEASE, SHARED_LEASE, DOUBLE_BOOKING),
    *(REPEAT, ELECTION, CORDON, QUEUE, BESIDE_CORDON, SLOW_STOP, PIDS_LIMIT, MEMORY_LIMIT),
    *(DRIFT, KILL, REPLACEMENT, *FAILED_BY.values(), AGENT_RESTART),
)


def count(truths: Iterable[SiteTruth]) -> dict[str, int]:
    seen: Counter[str] = Counter()
    for truth in truths:
        seen += truth.seen
        seen[CORDON] += len(truth.cordons)
        for run in truth.runs:
            seen.update(_in_run(run, truth))
        for order in truth.orders.values():
            if order.fails_by:
                seen[FAILED_BY[order.fails_by]] += len(order.errors)
        for one, other in contemporaries(truth.runs):
            seen[DOUBLE_BOOKING] += len(one.swarms_pick & other.swarms_pick)
            seen[SHARED_LEASE] += bool(one.order.lease_name and one.assigned & other.assigned)
    return {name: seen[name] for name in ALL}


def _in_run(run: Run, truth: SiteTruth) -> Iterator[str]:
    if run.order.pool == LEASED:
        yield TASK_LEASE if run.is_task else PLAIN_LEASE
    else:
        yield BY_COUNT if truth.by_count else BY_UUID
    if run.assigned & truth.pools[MIG]:
        yield ON_MIG
    if len(run.assigned) > 1:
        yield WIDE
    pool = truth.pools[run.order.pool]
    if any(c.gpu in pool and c.since <= run.started <= c.until for c in truth.cordons):
        yield BESIDE_CORDON
    yield from (DRIFT for drift in run.drifts if not drift.cut_short)
    if run.got_sigkill:
        yield KILL
