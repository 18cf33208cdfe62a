"""Builds Prometheus metrics. No label holds a PID or container id, so the series are bounded."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from agent.gpus.health import health_of, knows_every_gpu
from agent.model.activity import Account, Activity
from agent.model.assessment import Assessment, Finding, GpuState, GpuStatus, Workload
from agent.model.findings import FINDINGS
from agent.model.snapshot import Snapshot, Source
from agent.part import NodeState
from agent.util.encoding import printable
from agent.verify.gpu_status import gpu_statuses

_PREFIX = "swarm_gpu_agent_"
_ACTIONS = ("replaced", "failed", "withheld", "dry-run")
# No Swarm service or resource kind can have brackets in its name.
_NO_SERVICE, _HOST, _LEASE = "(container)", "(host)", "(lease)"

Samples = Mapping[tuple[str, ...], float]


@dataclass(eq=False)
class Metrics:
    """Holds what a scrape reports.

    The loop, the scanner and the parts set these fields. A scrape only reads them, and never
    touches the node.
    """

    assessment: Assessment | None = None
    open_findings: tuple[Finding, ...] = ()
    setup_faults: tuple[str, ...] = ()
    last_good_sweep: float = 0.0
    actions: Counter[str] = field(default_factory=Counter)
    failed_starts: Counter[str] = field(default_factory=Counter)
    deliveries: Counter[tuple[str, str]] = field(default_factory=Counter)
    gpu_statuses: Mapping[str, GpuStatus] = field(default_factory=dict)
    activity: Activity = field(default_factory=Activity)
    jobs: Mapping[tuple[str, str], int] = field(default_factory=dict)  # by owner and state

    def show(self, state: NodeState) -> None:
        """Takes in the node's latest state."""
        assessment, self.activity = state.assessment, state.activity
        if not state.scan.at:
            self.open_findings = assessment.findings
            return
        if assessment is not self.assessment:
            self.open_findings = tuple(entry.finding for entry in state.open_findings.values())
            self.gpu_statuses = gpu_statuses(assessment, state.scan.config)
            self.assessment = assessment
        is_blind = any(finding.code == "evidence-missing" for finding in assessment.findings)
        if knows_every_gpu(assessment.snapshot) and not is_blind:
            self.last_good_sweep = time.time() - (time.monotonic() - state.scan.at)

    def show_setup_faults(self, codes: Iterable[str]) -> None:
        """Takes in the faults that `doctor` would find."""
        self.setup_faults = tuple(codes)

    def show_jobs(self, jobs: Mapping[tuple[str, str], int]) -> None:
        """Takes in the queue's open jobs, which only the leader knows."""
        self.jobs = jobs

    def collect(self) -> Iterator[Metric]:
        """Yields every metric family. prometheus_client calls it for each scrape."""
        yield _gauge(
            "last_good_sweep_timestamp_seconds",
            "When a sweep last ended with no evidence missing; 0 if none has.",
            {(): self.last_good_sweep},
        )
        yield _findings(self.open_findings)
        faults: Samples = {(code,): 1 for code in self.setup_faults}
        yield _gauge("setup_faults", "Faults that doctor finds in the set-up.", faults, "code")
        actions: Samples = {(action,): self.actions[action] for action in _ACTIONS}
        yield _counter("actions", "Decisions of the restart policy.", actions, "action")
        failed: Samples = {(by,): self.failed_starts[by] for by in ("gate", "runtime")}
        yield _counter("failed_starts", "Starts of GPU containers that failed.", failed, "by")
        for outcome, name, text in (
            ("sent", "deliveries", "Messages that a receiver accepted."),
            ("failed", "delivery_failures", "Attempts to deliver a message that failed."),
            ("dropped", "delivery_drops", "Messages given up on, or pushed out of a full queue."),
        ):
            counts: Samples = {
                key[:1]: n for key, n in dict(self.deliveries).items() if key[1] == outcome
            }
            yield _counter(name, text, counts, "receiver")
        if (assessment := self.assessment) is not None:
            yield from _node(assessment)
            yield from _health(assessment.snapshot)
            yield from _answers(assessment)
        jobs: Samples = dict(self.jobs.items())
        yield _gauge("jobs", "The queue's open jobs, on the leader.", jobs, "owner", "state")
        yield _states(self.gpu_statuses)
        yield from _activity(self.activity)


def _findings(findings: Iterable[Finding]) -> Metric:
    severities = ("info", "warning", "critical")
    codes: list[str] = [code for code, kind in FINDINGS.items() if kind.raised_by != "cluster"]
    counts = Counter({(code, severity): 0 for code in codes for severity in severities})
    counts.update((finding.code, finding.severity) for finding in findings)
    return _gauge("findings", "Open findings.", dict(counts.items()), "code", "severity")


def _node(assessment: Assessment) -> Iterator[Metric]:
    snapshot = assessment.snapshot
    down = {f.subject for f in assessment.findings if f.code == "evidence-missing"}
    if not snapshot.xids_watched:
        down.add("kernel-log")
    if not snapshot.gpus_complete:
        down.add("nvml")
    asked = [source for source in get_args(Source) if source != "nvml" or snapshot.pause is None]
    sources: Samples = {(source,): source not in down for source in asked}
    yield _gauge("source_up", "Whether a source of evidence answers.", sources, "source")
    yield _gauge("paused", "Whether the agent is paused.", {(): snapshot.pause is not None})
    gpus: Samples = {(gpu.uuid, gpu.number, gpu.name): 1 for gpu in snapshot.gpus}
    yield _gauge("gpu_info", "One series for each GPU.", gpus, "gpu", "index", "model")
    sizes = _known({gpu.uuid: gpu.memory_bytes for gpu in snapshot.gpus})
    yield _gauge("gpu_memory_bytes", "All the memory of the GPU.", sizes, "gpu")


def _health(snapshot: Snapshot) -> Iterator[Metric]:
    summaries = {gpu.uuid: health_of(gpu, snapshot) for gpu in snapshot.gpus}
    states: Samples = {(gpu, each.state, each.cause): 1 for gpu, each in summaries.items()}
    yield _gauge("gpu_health", "One series for each GPU.", states, "gpu", "health", "cause")
    # By card, so that a sum does not count one again for each of its MIG instances.
    cards = snapshot.signals.items()
    heat = _known({card: signals.celsius for card, signals in cards})
    yield _gauge("gpu_temperature_celsius", "The card's temperature.", heat, "gpu")
    power = _known({card: signals.watts for card, signals in cards})
    yield _gauge("gpu_power_watts", "The power that the card draws.", power, "gpu")


def _answers(assessment: Assessment) -> Iterator[Metric]:
    workloads, snapshot = assessment.workloads, assessment.snapshot
    assigned = Counter((gpu, _service(w)) for w in workloads for gpu in w.assigned or ())
    reachable = Counter((gpu, _service(w)) for w in workloads for gpu in w.reachable or ())
    used = Counter((gpu, _service(w)) for w in workloads for gpu in w.seen_on)
    if snapshot.containers is not None:
        used.update((use.gpu, _HOST) for use in snapshot.uses if not use.container)
    for name, text, counts in (
        ("gpu_assigned", "Containers that were assigned the GPU.", assigned),
        ("gpu_reachable", "Containers that can open the GPU.", reachable),
        ("gpu_used", "Containers, or host processes, that compute on the GPU.", used),
    ):
        yield _gauge(name, text, dict(counts.items()), "gpu", "service")


def _states(statuses: Mapping[str, GpuStatus]) -> Metric:
    """Gives each state a series, so that a count of free GPUs is 0, not absent, when none is."""
    states = [state for state in get_args(GpuState) if state != "unknown"]
    samples: Samples = {
        (gpu, _LEASE if gpu_status.for_lease else gpu_status.kind or "", state): state
        == gpu_status.state
        for gpu, gpu_status in statuses.items()
        for state in states
        if gpu_status.state != "unknown"
    }
    return _gauge("gpu_state", "1 for the state that a GPU is in.", samples, "gpu", "kind", "state")


def _activity(activity: Activity) -> Iterator[Metric]:
    loads, totals = activity.load.items(), activity.totals.items()
    used = _known({gpu: load.memory_used_bytes for gpu, load in loads})
    yield _gauge("gpu_memory_used_bytes", "GPU memory in use.", used, "gpu")
    percents = _known({gpu: load.utilization for gpu, load in loads})
    ratios: Samples = {gpu: percent / 100 for gpu, percent in percents.items()}
    yield _gauge("gpu_utilization_ratio", "The share of time that the GPU works.", ratios, "gpu")
    held: Samples = {account: seconds.held for account, seconds in totals}
    yield _counter("gpu_held_seconds", "Time for which GPUs were held.", held, *Account._fields)
    busy: Samples = {account: seconds.busy for account, seconds in totals}
    yield _counter("gpu_busy_seconds", "Held time that was work.", busy, *Account._fields)


def _known(by_gpu: Mapping[str, int | None]) -> Samples:
    return {(gpu,): figure for gpu, figure in by_gpu.items() if figure is not None}


def _service(workload: Workload) -> str:
    return workload.container.service or _NO_SERVICE


def _gauge(name: str, text: str, samples: Samples, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(_PREFIX + name, text, labels=labels), samples)


def _counter(name: str, text: str, samples: Samples, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(_PREFIX + name, text, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for values, number in samples.items():
        family.add_metric([printable(value) for value in values], float(number))
    return family
