"""Works out from an agent's answer how much of what its node offers is out of service."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agent.allocation import assignment
from agent.cluster.records import AgentAnswer, AgentGpu, Amount, SwarmNode
from agent.cluster.rules.bookings import holds_gpus
from agent.gpus import wiped
from agent.model.phrases import listing, short_uuid

_OUT_OF_SERVICE = ("faulty", "cordoned")


@dataclass(frozen=True)
class Outage:
    """Holds the faulty and cordoned GPUs of one kind on one node.

    Its figures count what Swarm does, so each replica is one.
    """

    gpus: tuple[tuple[AgentGpu, int], ...] = ()  # each with its share of the offer
    size: int = 0
    futile: str = ""  # why a placeholder would cost a good GPU and leave the bad one on offer
    is_wiped: bool = False  # the whole kind was MIG instances, and they are gone

    @property
    def reason(self) -> str:
        """Names each GPU and its state, as in "GPU 0 is faulty"."""
        if self.is_wiped:
            return "its MIG instances are gone"
        return listing(f"GPU {gpu.number} is {gpu.state}" for gpu, _ in self.gpus)


def why_unknown(answer: AgentAnswer) -> str:
    """Says why the answer may not show every outage on its node.

    Returns an empty string if it shows, for each GPU that Swarm is offered, whether it is in
    service.
    """
    if (status := answer.status) is None:
        return answer.problem or "Its agent was not asked."
    if status["paused"]:
        return "Its agent is paused."
    if not answer.gpus:
        return "Its agent sees no GPU."
    if any(gpu.kind is None for gpu in answer.gpus):
        return "Its agent cannot ask Docker."
    # An older agent does not tell which of its files is damaged.
    if not status.get("outages_known", not _has_finding(answer, "evidence-missing:state")):
        return "Its agent cannot read its own files."
    if _has_finding(answer, "evidence-missing:nvml"):  # which a lost GPU raises too
        answered = {g["uuid"] for g in status["gpus"] if g["processes"] is not None}
        in_service = (g for g in answer.gpus if g.kind and g.state not in _OUT_OF_SERVICE)
        if any(gpu.uuid not in answered for gpu in in_service):
            return "NVML does not answer for all its GPUs."
    return ""


def outages(node: SwarmNode, answer: AgentAnswer) -> dict[str, Outage]:
    """Tells what is known to be out of service, by kind. If `why_unknown`, there may be more."""
    if answer.state != "ok":
        return dict.fromkeys(node.resources, Outage())
    found = {}
    for kind, offer in node.resources.items():
        if _is_all_wiped(kind, answer):
            found[kind] = Outage(size=offer.count, is_wiped=True)
            continue
        if offer.values:
            shares = _by_value(offer.values, answer)
        else:
            shares = _by_count(kind, offer, answer, _unlisted_cordons(kind, node, answer))
        found[kind] = _outage(kind, offer, shares, answer)
    return found


def _is_all_wiped(kind: str, answer: AgentAnswer) -> bool:
    """Tells whether the node's agent says that a kind's MIG instances are gone, and none is left.

    Part of a kind cannot be withheld, as the gate has no exchange for an instance that is gone.
    """
    is_told = any(each["key"] == wiped.finding_key(kind) for each in answer.findings)
    return is_told and all(gpu.kind not in (kind, None) for gpu in answer.gpus)


def _outage(
    kind: str, offer: Amount, shares: list[tuple[AgentGpu, int]], answer: AgentAnswer
) -> Outage:
    out = tuple((gpu, share) for gpu, share in shares if gpu.state in _OUT_OF_SERVICE)
    in_service = sum(share for gpu, share in shares if gpu.state not in _OUT_OF_SERVICE)
    # A count can be older than the list of GPUs.
    size = max(0, min(sum(share for _, share in out), offer.count - in_service))
    if size in (0, offer.count):
        return Outage(out, size)
    # Swarm chooses the placeholder's value, so the gate has to exchange the others' for good ones.
    if not _has_gate(answer):
        is_known = all(gpu.kind is not None for gpu in answer.gpus)  # only Docker tells of either
        return Outage(out, size, f"the gate {'is' if is_known else 'may be'} off there")
    if offer.values and len(_profiles(gpu for gpu, _ in shares)) > 1:
        return Outage(out, size, f"{kind} mixes MIG profiles, which the gate does not exchange")
    return Outage(out, size)


def _by_value(values: Sequence[str], answer: AgentAnswer) -> list[tuple[AgentGpu, int]]:
    gpus = {gpu.uuid: gpu for gpu in answer.gpus}
    # A GPU that was lost before its agent first saw it has no name there, and the gate refuses it.
    unlisted_are_lost = _has_gate(answer) and _has_finding(answer, "gpu-fault:")
    shares: Counter[AgentGpu] = Counter()
    for value in values:
        name = assignment.gpu_of(value)
        if uuid := assignment.expand(value, gpus):
            shares[gpus[uuid]] += 1
        elif assignment.expand(value, answer.cordoned):
            shares[AgentGpu(name, short_uuid(name), state="cordoned")] += 1
        elif unlisted_are_lost and assignment.names_gpu(name):
            shares[AgentGpu(name, short_uuid(name), state="faulty")] += 1
    return list(shares.items())


def _unlisted_cordons(kind: str, node: SwarmNode, answer: AgentAnswer) -> list[AgentGpu]:
    """Lists the cordoned GPUs that NVML does not list, if they can belong to this count."""
    told = {gpu.kind for gpu in answer.gpus}
    kinds = [k for k, offer in node.resources.items() if k in told or holds_gpus(k, offer)]
    # With no list at all, nothing shows which of several counts is short.
    if kind not in kinds or (len(kinds) > 1 and not answer.gpus):
        return []
    listed = {gpu.uuid for gpu in answer.gpus}
    listed.update(
        gpu["mig"].get("parent", "") for gpu in (answer.status["gpus"] if answer.status else ())
    )
    unlisted = (uuid for uuid in answer.cordoned if uuid not in listed)
    return [AgentGpu(uuid, short_uuid(uuid), state="cordoned") for uuid in unlisted]


def _by_count(
    kind: str, offer: Amount, answer: AgentAnswer, unlisted: list[AgentGpu]
) -> list[tuple[AgentGpu, int]]:
    gpus = [gpu for gpu in answer.gpus if gpu.kind == kind]
    # A GPU loses its kind when it is excluded, but dockerd counts it until its next restart.
    replicas = answer.status.get("replicas") if answer.status else None
    counted = offer.count // (replicas or offer.count or 1)
    kindless = [gpu for gpu in answer.gpus if gpu.kind == "" and gpu.state in _OUT_OF_SERVICE]
    gpus += [*kindless, *unlisted][: max(0, counted - len(gpus))]
    return [(gpu, max(1, offer.count // max(counted, len(gpus)))) for gpu in gpus]


def _profiles(gpus: Iterable[AgentGpu]) -> set[str]:
    """Returns the GPUs' MIG profiles, told apart as the gate's inventory does."""

    def profile(gpu: AgentGpu) -> str:
        if not assignment.names_mig_device(gpu.uuid):
            return ""
        return gpu.name if " MIG " in gpu.name else gpu.uuid

    return set(map(profile, gpus))


def _has_gate(answer: AgentAnswer) -> bool:
    return answer.status is not None and answer.status["gate"]


def _has_finding(answer: AgentAnswer, key: str) -> bool:
    return any(each["key"].startswith(key) for each in answer.findings)
