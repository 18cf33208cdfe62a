"""Defines the config's keys, defaults and checks. docs/configuration.md describes each key."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from agent.allocation.formats import DEFAULT_WAIT
from agent.config.sections import After, Before, Section
from agent.config.values import (
    AbsolutePath,
    AnyCase,
    DriftCode,
    Duration,
    Kind,
    Period,
    Uuid,
    UuidOrAll,
    all_as_list,
    auto_or_switch,
    between,
    bytes_of_size,
    label_name,
    listen_address,
    none_if_off,
    positive,
    seconds_of_span,
    socket_path,
    web_address,
)


@dataclass(frozen=True)
class KindRule(Section):
    """Says which GPUs go under a kind. A GPU must meet every condition that is given."""

    model: str | None = None
    min_memory: Annotated[int, Before(bytes_of_size)] | None = None
    mig_profile: str | None = None

    def check(self) -> None:
        """Requires at least one condition."""
        if not (self.model or self.min_memory or self.mig_profile):
            raise ValueError("give model, min_memory or mig_profile; resource_kind takes the rest")


@dataclass(frozen=True)
class Gpus(Section):
    """Says which GPUs have their own kind, are excluded or leased, and how many tasks share one."""

    kinds: dict[Kind, KindRule] = field(default_factory=dict)
    exclude: tuple[Uuid, ...] = ()
    lease: Annotated[tuple[UuidOrAll, ...], Before(all_as_list)] = ()
    replicas: Annotated[int, between(1, 64)] = 1

    def leases(self, uuid: str) -> bool:
        """Tells whether `gpus.lease` covers this GPU, by its UUID or by `all`."""
        return uuid in self.lease or "all" in self.lease


@dataclass(frozen=True)
class Mig(Section):
    """Gives MIG instances a resource kind of their own."""

    resource_kind: Kind | None = None


@dataclass(frozen=True)
class Advertise(Section):
    """Says what the agent writes to daemon.json, and whether it may restart dockerd."""

    write: bool = True
    values: Annotated[Literal["uuids", "count"], AnyCase] = "uuids"
    labels: bool = False
    restart_docker: Annotated[Literal["never", "when-idle"], AnyCase] = "never"


@dataclass(frozen=True)
class Exemption(Section):
    """Exempts from findings whatever matches one glob, on a service, image, label or process."""

    service: str | None = None
    image: str | None = None
    label: str | None = None
    process: str | None = None

    def check(self) -> None:
        """Requires exactly one glob."""
        if sum(map(bool, (self.service, self.image, self.label, self.process))) != 1:
            raise ValueError("give each entry exactly one of service, image, label or process")


@dataclass(frozen=True)
class Verify(Section):
    """Says how often the node is checked, how unreserved use is treated, and what is exempt."""

    interval: Period = 1.0
    resync: Period = 15.0
    unreserved: Annotated[Literal["allow", "warn", "deny"], AnyCase] = "warn"
    exempt: tuple[Exemption, ...] = ()


@dataclass(frozen=True)
class Budget(Section):
    """Limits the replacements in one window of time, for each service and for the node."""

    per_service: Annotated[int, between(0, 1000)] = 3
    per_node: Annotated[int, between(0, 1000)] = 10
    window: Period = 3600.0


@dataclass(frozen=True)
class Respond(Section):
    """Says whether, when and for which findings the agent replaces a task."""

    action: Annotated[Literal["alert", "dry-run", "restart"], AnyCase] = "alert"
    grace: Duration = 30.0
    codes: tuple[Annotated[DriftCode, AnyCase], ...] = ("wrong-gpu", "unreachable")
    plain_containers: bool = False
    replacement_timeout: Period = 120.0
    budget: Budget = field(default_factory=Budget)


@dataclass(frozen=True)
class Gate(Section):
    """Says whether the gate is on, where it is, how it places tasks and how long they wait."""

    enabled: Annotated[Literal["auto", True, False], Before(auto_or_switch)] = "auto"
    placement: Annotated[Literal["swarm", "topology"], AnyCase] = "swarm"
    path: AbsolutePath = Path("/usr/local/lib/swarm-gpu-agent/gate")
    next_runtime: AbsolutePath | None = None
    wait: Duration = DEFAULT_WAIT


@dataclass(frozen=True)
class Health(Section):
    """Says how the GPUs' health is checked, and which Xids mean a hardware fault."""

    interval: Period = 30.0
    cuda_test: bool = True
    # Those after which NVIDIA's catalogue asks for a reset or a reboot.
    xids: tuple[int, ...] = (
        *(46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143),
        *(144, 145, 146, 147, 148, 149, 150, 154, 155, 156, 158),
    )


@dataclass(frozen=True)
class Usage(Section):
    """Says when a held GPU is idle, which label names its owner, and how long history is kept."""

    idle_after: Annotated[Annotated[Duration, After(positive)] | None, Before(none_if_off)] = None
    owner_label: Annotated[str, After(label_name)] = "owner"
    keep: Annotated[float, After(positive), Before(seconds_of_span)] = 90 * 86400.0


@dataclass(frozen=True)
class Jobs(Section):
    """Says how long the queue keeps an ended job, with its output."""

    keep: Annotated[float, After(positive), Before(seconds_of_span)] = 7 * 86400.0


@dataclass(frozen=True)
class Receiver(Section):
    """Says where and how alerts are sent. It takes either `url` or `url_file`."""

    name: str | None = None
    url: Annotated[str, After(web_address)] | None = field(default=None, repr=False)
    url_file: AbsolutePath | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    headers_file: AbsolutePath | None = None
    timeout: Period = 5.0
    retry_after: Period = 2.0

    def check(self) -> None:
        """Requires exactly one way to the URL."""
        if (self.url is None) == (self.url_file is None):
            raise ValueError("give either url or url_file")


@dataclass(frozen=True)
class Webhook(Receiver):
    """Adds to a receiver the format of its messages."""

    format: Annotated[Literal["json", "slack"], AnyCase] = "json"


@dataclass(frozen=True)
class Alerts(Section):
    """Lists the receivers, and says how long to wait before an alert is sent or resolved."""

    webhooks: tuple[Webhook, ...] = ()
    alertmanagers: tuple[Receiver, ...] = ()
    group_wait: Duration = 5.0
    resolve_after: Duration = 15.0

    def check(self) -> None:
        """Requires the receivers' names to differ."""
        names = [r.name for r in (*self.webhooks, *self.alertmanagers) if r.name]
        if len(names) != len(set(names)):
            raise ValueError("two receivers have the same name, so their metrics would merge")


@dataclass(frozen=True)
class Metrics(Section):
    """Says where the daemon listens for HTTP. `listen` is None if that is off."""

    listen: Annotated[str | None, After(listen_address)] = "127.0.0.1:29835"


@dataclass(frozen=True)
class Cluster(Section):
    """Says how agents reach each other, and whether managers withhold faulty and cordoned GPUs."""

    listen: Annotated[Literal["swarm"] | None, Before(none_if_off), AnyCase] = "swarm"
    token_file: AbsolutePath | None = None
    port: Annotated[int, between(1, 65535)] = 29835
    withhold: bool = True

    @property
    def is_served(self) -> bool:
        """Tells whether the other nodes' agents can ask this one, by TLS or with the token."""
        return self.listen is not None or self.token_file is not None


@dataclass(frozen=True)
class Docker(Section):
    """Names dockerd's socket, unit and daemon.json, and says how long a request may take."""

    socket: Annotated[AbsolutePath, Before(socket_path)] = Path("/var/run/docker.sock")
    unit: str = "docker.service"
    daemon_json: AbsolutePath | None = None
    timeout: Period = 5.0


@dataclass(frozen=True)
class Nvml(Section):
    """Limits how long a reading of NVML may take, and the first, which may wake the GPUs."""

    timeout: Period = 10.0
    open_timeout: Period = 30.0


@dataclass(frozen=True)
class Paths(Section):
    """Says where the agent keeps its files, and where it reads the kernel log."""

    state: AbsolutePath = Path("/var/lib/swarm-gpu-agent")
    run: AbsolutePath = Path("/run/swarm-gpu-agent")
    kernel_log: AbsolutePath = Path("/dev/kmsg")


@dataclass(frozen=True)
class Config(Section):
    """Holds the whole validated config. Every key has a default, so an empty file is valid."""

    resource_kind: Kind | None = None
    gpus: Gpus = field(default_factory=Gpus)
    mig: Mig = field(default_factory=Mig)
    advertise: Advertise = field(default_factory=Advertise)
    verify: Verify = field(default_factory=Verify)
    respond: Respond = field(default_factory=Respond)
    gate: Gate = field(default_factory=Gate)
    health: Health = field(default_factory=Health)
    usage: Usage = field(default_factory=Usage)
    alerts: Alerts = field(default_factory=Alerts)
    metrics: Metrics = field(default_factory=Metrics)
    cluster: Cluster = field(default_factory=Cluster)
    jobs: Jobs = field(default_factory=Jobs)
    docker: Docker = field(default_factory=Docker)
    nvml: Nvml = field(default_factory=Nvml)
    paths: Paths = field(default_factory=Paths)

    @property
    def node_setup(self) -> tuple[object, ...]:
        """Returns all the settings that decide what `sync` writes."""
        offer = self.resource_kind, self.gpus, self.mig, self.advertise
        return *offer, self.gate, self.verify.unreserved

    @property
    def needs_gate(self) -> str:
        """Names a setting that works only with the gate, or returns an empty string."""
        if self.gpus.replicas > 1:
            return "gpus.replicas above 1"
        if self.verify.unreserved == "deny":
            return "verify.unreserved: deny"
        return "advertise.values: count" if self.advertise.values == "count" else ""

    def with_gate(self, enabled: bool) -> "Config":
        """Returns a copy in which the gate is on or off, whatever this one says."""
        return replace(self, gate=replace(self.gate, enabled=enabled))

    def check(self) -> None:
        """Requires kinds to differ by more than case, and the gate where a key needs it."""
        spellings = {kind.upper(): kind for kind in self.gpus.kinds}
        for kind in filter(None, (*self.gpus.kinds, self.resource_kind, self.mig.resource_kind)):
            if (other := spellings.get(kind.upper(), kind)) != kind:
                raise ValueError(
                    f"the kinds {other} and {kind} differ only in case, so Swarm would give them "
                    "one variable; rename one in gpus.kinds"
                )
        if self.gate.enabled is False and self.needs_gate:
            raise ValueError(f"{self.needs_gate} needs gate.enabled: true")
