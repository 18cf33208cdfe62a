"""The one loop that owns the daemon's state: observe, judge, act, report."""

import contextlib
import time
from collections.abc import Callable

from agent.config import Config
from agent.daemon import wakeups
from agent.daemon.advertiser import Advertiser
from agent.daemon.machine import Connect
from agent.daemon.observer import Observer
from agent.daemon.wakeups import Inbox, Reason, Wake
from agent.errors import ConfigError
from agent.host import systemd
from agent.model import Assessment, Workload
from agent.report import log as report
from agent.report.log import log
from agent.rules import history
from agent.rules.assess import assess

_IDLE_POLL = 60.0
_FIRST_READING_WAIT = 2.0
# Their connections, locks and listeners are set up once.
_NEED_RESTART = ("docker", "nvml", "paths")


class Daemon:
    def __init__(self, load_config: Callable[[], Config], config: Config, connect: Connect) -> None:
        self.inbox = Inbox()
        self.assessment: Assessment | None = None
        self._load_config = load_config
        self._config = config
        self._connect = connect
        self._machine = connect(config, lambda: self.inbox.post(Wake.LOOK))
        self._observer = Observer(self._machine, config)
        self._open: dict[str, history.OpenFinding] = {}
        self._configured = contextlib.ExitStack()  # what a reload tears down and sets up again

    def run(self) -> None:
        with contextlib.closing(self._machine), self._configured:
            self._start()
            patience = systemd.watchdog_interval() or _IDLE_POLL
            while Wake.STOP not in (reasons := self.inbox.wait(patience)):
                if Wake.RELOAD in reasons:
                    self._reload()
                # Timers follow the wall clock, and fall silent when it is set back.
                self._cycle(reasons or {Wake.TICK, Wake.RESYNC})
                systemd.notify("WATCHDOG=1")
            systemd.notify("STOPPING=1")
        log.info("stopped")

    def _start(self) -> None:
        self._apply_config()
        wakeups.follow_events(self._machine.docker, self.inbox)
        self._machine.nvml.request()
        self._observer.resync()
        self._observer.collect_nvml(_FIRST_READING_WAIT)
        snapshot = self._observer.snapshot()
        log.info("ready", gpus=len(snapshot.gpus), resource_kind=snapshot.kind)
        systemd.notify("READY=1")
        self._cycle(set())

    def _apply_config(self) -> None:
        config = self._config
        periods = {
            Wake.TICK: config.verify.interval,
            Wake.RESYNC: config.verify.resync,
            Wake.IDLE_POLL: _IDLE_POLL,
        }
        self._configured.enter_context(wakeups.timers(self.inbox, periods))
        self._advertiser = Advertiser(
            self._connect(config, lambda: None), config, lambda: self.inbox.post(Wake.RESYNC)
        )
        self._configured.callback(self._advertiser.finish)
        self._observer.config = config
        self.assessment = None

    def _reload(self) -> None:
        systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = self._load_config()
        except ConfigError as error:
            log.error("config_rejected", message=error.cause, fix="The old config stays in force.")
        else:
            fixed = {name: getattr(self._config, name) for name in _NEED_RESTART}
            ignored = [name for name, value in fixed.items() if getattr(config, name) != value]
            self._config = config.model_copy(update=fixed)
            self._configured.close()
            self._apply_config()
            self.inbox.post(Wake.RESYNC)
            self.inbox.post(Wake.IDLE_POLL)
            log.info("config_reloaded", needs_restart=ignored)
        systemd.notify("READY=1")

    def _cycle(self, reasons: set[Reason]) -> None:
        if changed := [reason for reason in reasons if isinstance(reason, str)]:
            self._observer.containers.update(changed)
        if Wake.RESYNC in reasons:
            self._observer.resync()
        self._observer.collect_nvml()
        assessment = self._judge()
        self._advertiser.consider(assessment.snapshot, self._observer.reading)
        self._steer_nvml(assessment, reasons)

    def _judge(self) -> Assessment:
        snapshot = self._observer.snapshot()
        if self.assessment is not None and self.assessment.snapshot == snapshot:
            return self.assessment
        assessment = assess(snapshot, self._config)
        changes = history.advance(self._open, assessment, time.monotonic())
        self._open = changes.open
        for finding in changes.resolved:
            report.finding_resolved(finding)
        for finding in changes.opened:
            report.finding_opened(finding)
        for finding in changes.regraded:
            report.finding_regraded(finding)
        systemd.notify(f"STATUS={assessment.verdict}, {len(self._open)} open findings")
        self.assessment = assessment
        return assessment

    def _steer_nvml(self, assessment: Assessment, reasons: set[Reason]) -> None:
        """An open NVML client blocks GPU resets and driver upgrades, so it is closed when idle."""
        reading = self._observer.reading
        in_use = any(map(_may_compute, assessment.workloads))
        if in_use and reading.gpus:
            due = Wake.TICK in reasons
        else:
            due = Wake.IDLE_POLL in reasons or (Wake.RESYNC in reasons and not reading.gpus)
        if due:
            self._machine.nvml.request()
        elif not in_use:
            self._machine.nvml.release()


def _may_compute(workload: Workload) -> bool:
    """Access that was revoked, or cannot be checked, may still be in use."""
    access = workload.container.access
    has_nodes = workload.assigned != () if access is None else bool(access.visible)
    return has_nodes and not workload.exempt and workload.container.state != "stopping"
