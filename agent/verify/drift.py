"""Finds drift: where a container's assignment, reach and use disagree."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import islice

from agent.allocation import assignment
from agent.config.schema import Config
from agent.gpus.devices import is_excluded
from agent.model.assessment import Cause, Finding, Terms, Workload, by_container
from agent.model.findings import Code, new_finding
from agent.model.phrases import listing, name_container, name_gpus
from agent.model.snapshot import GpuUse, Snapshot
from agent.verify import advice
from agent.verify.answers import accountable_uses
from agent.verify.causes import assignment_cause, double_booking_cause, node_cause, revocation_cause

_END_THE_EXEC = (
    "End that process, and leave the job running. It came from `docker exec` or a health check, "
    "or has detached itself from the job."
)


class Drift:
    """Finds the drift of the containers and processes in one snapshot, and its victims."""

    def __init__(self, snapshot: Snapshot, workloads: tuple[Workload, ...], config: Config) -> None:
        self._snapshot = snapshot
        self._config = config
        self._live = [w for w in workloads if w.container.state != "stopping"]
        self._uses = by_container(accountable_uses(snapshot, workloads, config.verify))
        self._holders: dict[str, list[Workload]] = {}
        for workload in sorted(self._live, key=lambda w: w.container.started_at):
            for gpu in workload.assigned or ():
                self._holders.setdefault(gpu, []).append(workload)
        self.victims = frozenset(self._victims())
        self._victims_on = {
            gpu: [holder.container for holder in holders if holder.container.id in self.victims]
            for gpu, holders in self._holders.items()
        }

    def findings(self) -> Iterator[Finding]:
        """Yields the drift of live containers and host processes, then each double booking."""
        if self._snapshot.containers is None:  # then nobody's assignment is known
            return
        for workload in self._live:
            if workload.exempt:
                continue
            if workload.invalid:
                yield self._invalid_assignment(workload)
            if workload.assigned:
                yield from self._wrong_gpu(workload, workload.assigned)
                yield from self._over_exposed(workload, workload.assigned)
                yield from self._unreachable(workload, workload.assigned)
            elif workload.assigned is not None:
                yield from self._unreserved_use(self._uses_by(workload), workload)
        on_host: dict[str, list[GpuUse]] = {}
        for use in self._uses.get("", ()):
            on_host.setdefault(use.process, []).append(use)
        for uses in on_host.values():
            yield from self._unreserved_use(uses, None)
        yield from self._double_booked()

    def _victims(self) -> Iterator[str]:
        """Yields the ids of the containers whose GPU someone else uses.

        To be a victim, a container must use only its own GPUs, its execs aside.
        """
        users: dict[str, set[str]] = {gpu: set() for gpu in self._holders}
        for container_id, uses in self._uses.items():
            for gpu in users.keys() & {use.gpu for use in uses}:
                users[gpu].add(container_id)
        for gpu, holders in self._holders.items():
            for holder in intruded_upon(holders, users[gpu]):
                own = holder.assigned or ()
                if all(use.gpu in own or use.by_exec for use in self._uses_by(holder)):
                    yield holder.container.id

    def _wrong_gpu(self, workload: Workload, assigned: tuple[str, ...]) -> Iterator[Finding]:
        strays = [use for use in self._uses_by(workload) if use.gpu not in assigned]
        if not strays:
            return
        gpus = _gpus_of(strays)
        text = f"was assigned {self._name(assigned)} but uses {self._name(gpus)}"
        finding = self._about(workload, "wrong-gpu", text, gpus)
        finding = self._with_fix(finding, workload)
        if all(use.by_exec for use in strays):
            message = f"{finding.message[:-1]} from an exec."
            finding = replace(finding, message=message, fix=_END_THE_EXEC)
        yield self._with_use(finding, strays)

    def _over_exposed(self, workload: Workload, assigned: tuple[str, ...]) -> Iterator[Finding]:
        extra = [gpu for gpu in workload.reachable or () if gpu not in assigned]
        if extra and not self._snapshot.wsl:  # where one node opens all GPUs, and must
            text = f"was assigned {self._name(assigned)} but can also reach {self._name(extra)}"
            finding = self._about(workload, "over-exposed", text, extra)
            yield self._with_fix(finding, workload)

    def _unreachable(self, workload: Workload, assigned: tuple[str, ...]) -> Iterator[Finding]:
        access = workload.container.access
        if workload.reachable is None or access is None:
            return
        closed = [
            gpu
            for gpu in self._snapshot.gpus
            if gpu.uuid in assigned and gpu.uuid not in workload.reachable
        ]
        if not closed:
            return
        gpus = [gpu.uuid for gpu in closed]
        revoked = set(gpus).issubset(self._snapshot.gpus_behind(access.visible))
        why = "its device cgroup denies access" if revoked else "the device is not in its /dev"
        text = f"cannot reach its {self._name(gpus)}: {why}"
        finding = self._about(workload, "unreachable", text, gpus)
        cause = node_cause(workload.container, self._snapshot)
        if revoked and (cause is None or cause.code != "no-cgroups"):
            cause = revocation_cause(self._snapshot)
            step = advice.replace_step(workload)
            fix = f"{cause.fix} A running job keeps what it has open. {step}"
            yield replace(finding, fix=fix, cause=cause.code)
        else:
            yield self._with_fix(finding, workload)

    def _invalid_assignment(self, workload: Workload) -> Finding:
        values = listing(repr(value[:50]) for value in workload.invalid)
        text = f"was assigned {values}, which {self._what_is_wrong(workload.invalid)}"
        finding = self._about(workload, "invalid-assignment", text, workload.assigned)
        cause = assignment_cause(workload.invalid[0], self._snapshot, self._config)
        return replace(finding, fix=cause.fix, cause=cause.code)

    def _what_is_wrong(self, values: tuple[str, ...]) -> str:
        split = {gpu.board for gpu in self._snapshot.gpus if gpu.mig or gpu.mig_enabled}
        if all(assignment.expand(value, split) for value in values):
            return "is in MIG mode, so only its instances can compute"
        device = "MIG instance" if all(map(assignment.names_mig_device, values)) else "GPU"
        return f"is not the full UUID of a {device} on this node"

    def _unreserved_use(self, uses: list[GpuUse], owner: Workload | None) -> Iterator[Finding]:
        if not uses:
            return
        allow, policy = self._config.verify.unreserved == "allow", self._config.gpus
        excluded = {gpu.uuid for gpu in self._snapshot.gpus if is_excluded(gpu, policy)}
        uses = [u for u in uses if u.gpu in self._holders or not (allow or u.gpu in excluded)]
        if not uses:
            return
        gpus = _gpus_of(uses)
        text = f"reserved no GPU but uses {self._name(gpus)}"
        if owner is None:
            name = uses[0].process
            message = f"Host process {name} {text}."
            finding = new_finding("unreserved-use", name, message, gpus=gpus)
        else:
            finding = self._about(owner, "unreserved-use", text, gpus)
        severity = "critical" if any(gpu in self._holders for gpu in gpus) else finding.severity
        fix = advice.for_unreserved_use(owner, gpus[0], self._snapshot, self._config)
        yield self._with_use(replace(finding, fix=fix, severity=severity), uses)

    def _double_booked(self) -> Iterator[Finding]:
        for gpu, holders in self._holders.items():
            clash = latest_clash([holder for holder in holders if not holder.exempt])
            if clash is None:
                continue
            earlier, latest = clash
            others = listing(name_container(holder.container) for holder in earlier)
            text = f"was assigned {self._name([gpu])}, which {others} already holds"
            cause = double_booking_cause(gpu, self._snapshot) or Cause(
                "swarm-double-booking", advice.for_double_booking(latest, earlier, self._snapshot)
            )
            yield replace(
                self._about(latest, "double-booked", text, [gpu]),
                subject=gpu,
                victims=tuple(h.container.id for h in earlier if h.container.id in self.victims),
                cause=cause.code,
                fix=cause.fix,
            )

    def _about(
        self,
        workload: Workload,
        code: Code,
        text: str,
        gpus: Iterable[str] | None,
    ) -> Finding:
        container = workload.container
        return new_finding(
            code,
            subject=container.id,
            message=f"{name_container(container)} {text}.",
            container=container.id,
            service=container.service,
            task=container.title,
            gpus=tuple(gpus or ()),
        )

    def _with_fix(self, finding: Finding, workload: Workload) -> Finding:
        step = advice.replace_step(workload)
        if cause := node_cause(workload.container, self._snapshot):
            return replace(finding, fix=f"{cause.fix} {step}", cause=cause.code)
        if workload.bypasses_gate:
            return replace(finding, fix=f"It was started without the gate. {step}")
        if workload.container.privileged:
            return replace(finding, fix="It is privileged, which opens every GPU. Run it without.")
        hint = "The node's settings do not explain this; they may have changed since it started."
        return replace(finding, fix=f"{hint} {step}")

    def _with_use(self, finding: Finding, uses: list[GpuUse]) -> Finding:
        """Adds the PIDs, and whom they harm."""
        pids = tuple(dict.fromkeys(use.pid for use in uses))
        victims = {each.id: each for gpu in finding.gpus for each in self._victims_on.get(gpu, ())}
        message = f"{finding.message[:-1]} (PID {listing(pids)})."
        if victims:
            message += f" Victim: {listing(map(name_container, victims.values()))}."
        return replace(finding, message=message, pids=pids, victims=tuple(victims))

    def _uses_by(self, workload: Workload) -> list[GpuUse]:
        return self._uses.get(workload.container.id, [])

    def _name(self, uuids: Iterable[str]) -> str:
        return name_gpus(uuids, self._snapshot.gpus)


def intruded_upon(holders: Sequence[Workload], users: Set[str]) -> Iterator[Workload]:
    """Yields the holders of a GPU that did not ask to share it with one of its users.

    `users` are container ids.
    """
    by_id = {holder.container.id: holder for holder in holders}
    unwelcome: dict[Terms, set[str]] = {}
    for holder in holders:
        if holder.terms not in unwelcome:
            others = (u for u in users if u not in by_id or not by_id[u].shares_with(holder))
            unwelcome[holder.terms] = set(islice(others, 2))  # one of them may be itself
        if unwelcome[holder.terms] - {holder.container.id}:
            yield holder


def latest_clash(holders: Sequence[Workload]) -> tuple[list[Workload], Workload] | None:
    """Finds the last holder of a GPU that intrudes on an earlier one.

    `holders` are in order of their start. Returns those that it intrudes on, and then the intruder;
    or None if all have asked to share.
    """
    last = None
    one_of_each: dict[Terms, Workload] = {}
    for position, holder in enumerate(holders):
        if not all(holder.shares_with(earlier) for earlier in one_of_each.values()):
            last = position
        one_of_each[holder.terms] = holder
    if last is None:
        return None
    return [each for each in holders[:last] if not each.shares_with(holders[last])], holders[last]


def _gpus_of(uses: list[GpuUse]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(use.gpu for use in uses))
