"""Who is in whose way on one GPU.

A GPU can have hundreds of holders, but those with the same `terms` get along with the same
others. So these compare terms, and never every pair.
"""

from collections.abc import Iterator, Sequence, Set
from itertools import islice

from agent.model.assessment import Terms, Workload


def intruded_upon(holders: Sequence[Workload], users: Set[str]) -> Iterator[Workload]:
    """The holders that did not ask to share with one of the users, who are given by id."""
    by_id = {holder.container.id: holder for holder in holders}
    unwelcome: dict[Terms, set[str]] = {}
    for holder in holders:
        if holder.terms not in unwelcome:
            others = (u for u in users if u not in by_id or not by_id[u].shares_with(holder))
            unwelcome[holder.terms] = set(islice(others, 2))  # one of them may be itself
        if unwelcome[holder.terms] - {holder.container.id}:
            yield holder


def latest_clash(holders: Sequence[Workload]) -> tuple[list[Workload], Workload] | None:
    """Of holders in order of their start: the last to intrude, after those that it intrudes on."""
    last = None
    one_of_each: dict[Terms, Workload] = {}
    for position, holder in enumerate(holders):
        if not all(holder.shares_with(earlier) for earlier in one_of_each.values()):
            last = position
        one_of_each[holder.terms] = holder
    if last is None:
        return None
    return [each for each in holders[:last] if not each.shares_with(holders[last])], holders[last]
