"""Ranks the nodes that have room: by their links, then by leaving large sets whole."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.allocation.assignment import gpu_of, names_mig_device
from agent.cluster.records import AgentAnswer, Amount, Answers, Needs, Service, Swarm, Task
from agent.cluster.rules import fit, offers
from agent.cluster.rules.bookings import Bookings, bookings, gpu_kinds
from agent.cluster.rules.impossible import why_impossible
from agent.cluster.rules.shortage import Search, why_no_room
from agent.cluster.scheduling_records import Explanation, GpuQuery, Place, Ranking
from agent.model.phrases import counted, listing
from agent.util.errors import AgentError

_NAMED = 4  # nodes in one sentence


def places_for(query: GpuQuery, swarm: Swarm, answers: Answers) -> Ranking:
    """Ranks the nodes that have room for the queried GPUs.

    Each node appears once, with its best kind, as a task reserves GPUs of one kind.
    """
    # Whoever asks for a GPU expects a whole one, unless they say how much of one will do.
    query = replace(query, whole=not (query.count == 1 and query.min_memory))
    booked = list(bookings(swarm).values())
    kinds = _kinds_for(query, swarm, answers)
    if not kinds:
        fix = "Run `swarm-gpu-agent doctor` on a GPU node: it says why its GPUs are not advertised."
        why = Explanation("unknown-kind", "No node offers whole GPUs.", fix)
        return Ranking(query.count, (), why_none=why)
    searches = {kind: Search(Needs({kind: query.count}), swarm, booked, answers) for kind in kinds}
    places = [place for kind, search in searches.items() for place in _places(query, kind, search)]
    return _ranking(query, places, list(searches.values()))


def places_for_service(service: Service, swarm: Swarm, answers: Answers) -> Ranking:
    """Ranks the nodes for a service's only task or, if it has several, for one more."""
    kind = _kind_of(service, swarm, answers)
    query, booked = GpuQuery(service.needs.resources[kind]), bookings(swarm)
    tasks = swarm.tasks_of(service)
    own = [task for task in tasks if task.holds and task.is_wanted and task.node_id in booked]
    only = own[0] if len(own) == 1 and service.replicas == 1 else None
    search = Search(service.needs, swarm, list(booked.values()), answers, service.id)
    places = [
        place for place in _places(query, kind, search) if not only or place.node.id != only.node_id
    ]
    if only is not None:
        places.append(_current(only, kind, booked[only.node_id], search))
    if not any(task.state == "running" for task in own):
        failed = {task.node_id for task in tasks if task.state in ("failed", "rejected")}
        doubt = "has failed a task of this service"
        places = [replace(p, doubt=doubt) if p.node.id in failed else p for p in places]
    return _ranking(query, places, [search])


def _kinds_for(query: GpuQuery, swarm: Swarm, answers: Answers) -> list[str]:
    """Lists the kinds that could meet the query, that of the largest node first."""
    of_gpus, most = gpu_kinds(swarm, answers), Counter[str]()
    for node in swarm.nodes:
        for kind, amount in node.resources.items():
            are_instances = bool(amount.values) and all(map(names_mig_device, amount.values))
            if kind in of_gpus and not (query.whole and are_instances):
                most[kind] = max(most[kind], amount.count)
    return [kind for kind, _ in most.most_common()]


def _kind_of(service: Service, swarm: Swarm, answers: Answers) -> str:
    reserved, of_gpus = service.needs.resources, gpu_kinds(swarm, answers)
    if not reserved:
        fix = "Reserve some under generic_resources, or ask with --gpus."
        raise AgentError(f"{service.name} reserves no number of GPUs.", fix)
    kind = max(reserved, key=lambda kind: kind in of_gpus)
    if reserved[kind] == 0:
        cause = f"{service.name} reserves 0 {kind}, which takes every free GPU of a node."
        raise AgentError(cause, "Reserve the number that it needs.")
    return kind


def _places(query: GpuQuery, kind: str, search: Search) -> Iterator[Place]:
    for each in _with_room(search):
        pool, answer = each.pool(kind), search.answers.get(each.node.id, AgentAnswer())
        first_free = tuple(dict.fromkeys(map(gpu_of, pool.free_values[: query.count])))
        constraint = fit.naming(each.node, search.swarm.nodes)
        place = Place(each.node, constraint, kind, pool.free - query.count, first_free or None)
        if answer.state == "ok":
            if confirmed := offers.with_gpus(place, query, pool, answer):
                yield confirmed
        elif not (query.min_memory or query.model):
            yield place


def _with_room(search: Search) -> list[Bookings]:
    return [each for each in search.booked if fit.fits(search.needs, each, search.service_id)]


def _current(task: Task, kind: str, booked: Bookings, search: Search) -> Place:
    """Returns the place where the task is now, with the GPUs that it has.

    No constraint makes it choose anew on its own node.
    """
    said = tuple(dict.fromkeys(map(gpu_of, task.assigned.get(kind, Amount()).values)))
    constraint = fit.naming(booked.node, search.swarm.nodes)
    left_free = booked.pool(kind).free
    place = Place(booked.node, constraint, kind, left_free, said or None, is_current=True)
    answer = search.answers.get(task.node_id, AgentAnswer())
    gpus = list(enumerate(answer.gpus))
    held = [at for at, gpu in gpus if any(h.container == task.container_id for h in gpu.holders)]
    held = held or [at for at, gpu in gpus if gpu.uuid in said]
    if not held:
        return place
    free = [at for at, gpu in gpus if gpu.kind == kind and gpu.state == "free" and at not in held]
    place = offers.described(place, answer, held, free)
    if any(answer.gpus[at].state in ("faulty", "cordoned") for at in held):
        return replace(place, doubt="has the task on a faulty or cordoned GPU")
    return place


def rank(place: Place) -> tuple[bool, bool, int, int, int, bool, str]:
    """Returns a key that sorts the best place first."""
    is_unconfirmed = place.numbers is None
    # The tightest fit leaves the large sets, on other nodes, whole.
    packing = place.left_free, place.spoils
    stay = not place.is_current
    return bool(place.doubt), is_unconfirmed, -place.score, *packing, stay, place.node.hostname


def _ranking(query: GpuQuery, places: Sequence[Place], searches: Sequence[Search]) -> Ranking:
    by_node: dict[str, Place] = {}
    for place in sorted(places, key=rank):
        by_node.setdefault(place.node.id, place)
    ranked = tuple(by_node.values())
    answers = searches[0].answers
    roomy = {each.node.id: each.node for search in searches for each in _with_room(search)}
    roomy |= {place.node.id: place.node for place in ranked}
    silent = [n.hostname for n in roomy.values() if answers.get(n.id, AgentAnswer()).state != "ok"]
    notes = tuple(_notes(query, ranked, silent))
    if ranked:
        return Ranking(query.count, ranked, notes)
    return Ranking(query.count, (), why_none=_why_none(query, searches, len(roomy), silent))


def _notes(query: GpuQuery, ranked: Sequence[Place], silent: Sequence[str]) -> Iterator[str]:
    links = ranked[0].links if ranked else None
    if links and not links[0].startswith("NV"):
        yield f"No NVLink is free for {query.count} GPUs, so this is the best there is."
    elif links and not links[-1].startswith("NV"):
        yield "Not every pair of these GPUs has an NVLink, but this is the best there is."
    by_remark: dict[str, list[str]] = {}
    for place in ranked:
        if remark := place.doubt or place.note:
            by_remark.setdefault(remark, []).append(place.node.hostname)
    for remark, names in by_remark.items():
        each = "each of " if len(names) > 1 else ""
        yield f"Note that {each}{listing(names, _NAMED)} {remark}."
    if silent:
        yield _unheard(query, silent)


def _unheard(query: GpuQuery, silent: Sequence[str]) -> str:
    lead = f"No agent answered on {listing(silent, _NAMED)}"
    if query.min_memory or query.model:
        return f"{lead}, so the model and memory of the free GPUs there are unknown."
    return f"{lead}, so only Swarm's count is known there, and not links or health."


def _why_none(
    query: GpuQuery, searches: Sequence[Search], roomy: int, silent: Sequence[str]
) -> Explanation | None:
    if silent:
        fix = "`swarm-gpu-agent cluster status` shows what is in the way."
        return Explanation(None, _unheard(query, silent), fix)
    if not roomy:
        largest = searches[0]
        return why_impossible(largest.needs, largest.swarm.nodes) or why_no_room(largest)
    terms = ["in service"]
    if query.model:
        terms.append(f"named like {query.model!r}")
    if query.min_memory:
        terms.append(f"with {fit.memory(query.min_memory)} or more")
    return Explanation(
        "all-busy",
        f"Swarm counts room on {counted(roomy, 'node')}, but by the agents none has "
        f"{counted(query.count, 'GPU')} free, {listing(terms)}.",
        "See each GPU in `swarm-gpu-agent cluster status`.",
    )
