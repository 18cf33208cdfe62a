"""The one loop that owns the daemon's state: observe, judge, act, report."""

import contextlib
import functools
import queue
import time
from collections.abc import Callable

from agent.advertise.advertiser import Advertiser
from agent.alerts.notifier import Notifier
from agent.cluster.inquirer import Inquirer
from agent.cluster.job_watch import JobWatch
from agent.config.schema import Config
from agent.daemon import event_log, wakeups
from agent.daemon.failure_log import FailureLog
from agent.daemon.fresh_look import FreshLook
from agent.daemon.nvml_watch import NvmlWatch
from agent.daemon.routes import Routes
from agent.daemon.server import serving
from agent.daemon.upkeep import Upkeep
from agent.daemon.wakeups import Inbox, Wake, WakeReason
from agent.gpus.health import knows_every_gpu
from agent.host.instance import NvmlMarker
from agent.host.machine import Connect
from agent.host.systemd import units
from agent.model.activity import Activity
from agent.model.assessment import Assessment, Decision
from agent.model.events import Event, FindingChanged, PauseChanged, RestartDecided
from agent.observe.observer import Observer
from agent.respond.responder import Responder
from agent.respond.rules import recheck
from agent.respond.rules.recheck import Recheck
from agent.status.metrics import Metrics
from agent.usage.accounting import Accountant
from agent.util.errors import ConfigError
from agent.util.log import LogOnce, log
from agent.verify import open_findings
from agent.verify.assess import assess
from agent.verify.gpu_status import gpu_statuses

_IDLE_POLL = 60.0
_IDLE_POLL_IN_A_CLUSTER = 10.0  # the swarm should hear of a lost GPU before it books it
_FIRST_READING_WAIT = 2.0
_BRIEF_WAIT = 0.01
_LISTEN_AGAIN_AFTER = 5.0
# Their connections and locks are set up once.
_NEED_RESTART = ("docker", "nvml", "paths")


class Daemon:
    def __init__(
        self,
        load_config: Callable[[], Config],
        config: Config,
        connect: Connect,
        remember: Callable[[Config], None] = lambda _: None,
    ) -> None:
        self.inbox = Inbox()
        self.assessment: Assessment | None = None
        self.activity = Activity()
        self._of_snapshot: Assessment | None = None  # without the findings of the accounting
        self._replaced: queue.SimpleQueue[Decision] = queue.SimpleQueue()  # for the notifier
        self._load_config = load_config
        self._config = config
        self._connect = connect
        self._remember = remember  # a config that has been put to use
        self._open: dict[str, open_findings.OpenFinding] = {}
        self._configured = contextlib.ExitStack()  # what a reload tears down and sets up again
        self._listener = contextlib.ExitStack()
        self._listening_on: str | None = None
        self._listen_again_at = 0.0
        self._listen_trouble = LogOnce("metrics_failed")
        self._routes = Routes()

        wake = functools.partial(self.inbox.post, Wake.LOOK)
        self._machine = machine = connect(
            config, functools.partial(self.inbox.post, Wake.NVML_REPLY)
        )
        self._observer = observer = Observer(machine, config)
        self._nvml = NvmlWatch(
            machine.nvml, NvmlMarker(config.paths.run), lambda: bool(observer.stored.pause())
        )
        self._metrics = metrics = Metrics()
        self._responder = Responder(
            machine.docker, observer.stores.ledger, metrics.actions, self._emit, wake
        )
        self._books = Accountant(config, self._emit, wake)
        self._notifier = Notifier(config.paths, metrics.deliveries)
        self._failures = FailureLog(metrics.failed_starts, self._emit)
        self._upkeep = Upkeep(observer, load_config)
        self._inquirer = Inquirer(config, wake)
        self._jobs = JobWatch(wake)
        self._second_look = Recheck()
        self.look = FreshLook(machine, observer, self._nvml, load_config, wake)

    def run(self) -> None:
        with (
            self._books.open(),
            self._inquirer.running(),
            contextlib.closing(self._notifier),
            self._listener,
            self._configured,
            contextlib.closing(self._machine),
        ):
            self._start()
            patience = units.watchdog_interval() or _IDLE_POLL
            reload_due = False
            while Wake.STOP not in (reasons := self._wait(patience)):
                reload_due |= Wake.RELOAD in reasons
                if reload_due and not self._advertiser.is_busy:  # it may be restarting dockerd
                    reload_due = False
                    self._reload()
                self._cycle(reasons)
                units.notify("WATCHDOG=1")
            units.notify("STOPPING=1")
        log.info("stopped")

    def _wait(self, patience: float) -> set[WakeReason]:
        self._timers.follow_clock()
        return self.inbox.wait(min(patience, self._timers.longest_silence))

    def _start(self) -> None:
        self._apply_config()
        wakeups.follow_events(self._machine.docker, self.inbox)
        self._nvml.request()
        self._observer.resync()
        self._observer.collect_nvml(_FIRST_READING_WAIT)
        snapshot = self._observer.snapshot()
        action = self._config.respond.action
        log.info("ready", gpus=len(snapshot.gpus), resource_kind=snapshot.kind, action=action)
        units.notify("READY=1")
        self._cycle(set())

    def _apply_config(self) -> None:
        config = self._config
        self._periods = {
            Wake.TICK: config.verify.interval,
            Wake.RESYNC: config.verify.resync,
            Wake.IDLE_POLL: _IDLE_POLL_IN_A_CLUSTER if config.cluster.token_file else _IDLE_POLL,
        }
        self._timers = wakeups.Timers(self.inbox, self._periods)
        self._configured.callback(self._timers.close)
        self._routes.configure(config)
        self._listen(config.metrics.listen)
        self._advertiser = Advertiser(
            self._connect(config, lambda: None),
            config,
            on_change=lambda: self.inbox.post(Wake.RESYNC),
            on_done=lambda: self.inbox.post(Wake.LOOK),
        )
        self._configured.callback(self._advertiser.finish)
        self._observer.config = config
        self._responder.config = config
        self._notifier.configure(config.alerts)
        self._books.configure(config)
        self.assessment = self._of_snapshot = None
        with LogOnce("state_failed"):
            self._remember(config)

    def _listen(self, address: str | None) -> None:
        """A reload that keeps the address interrupts no scrape."""
        if address == self._listening_on:
            return
        self._listener.close()
        self._listening_on = None
        if address is not None:
            self._listen_again_at = time.monotonic() + _LISTEN_AGAIN_AFTER
            with self._listen_trouble:  # watching the node matters more than being watched
                self._listener.enter_context(serving(self._metrics, address, self._routes))
                self._listening_on = address

    def _reload(self) -> None:
        units.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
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
            # The timers have started afresh, and a stream of reloads must not starve them.
            for wake in (Wake.TICK, Wake.RESYNC, Wake.IDLE_POLL):
                self.inbox.post(wake)
            log.info("config_reloaded", needs_restart=ignored)
        units.notify("READY=1")

    def _cycle(self, reasons: set[WakeReason]) -> None:
        answered = self._observe(reasons)
        if reasons == {Wake.NVML_REPLY} and not answered and self._machine.nvml.is_open:
            return  # that reply was taken in the cycle before
        if self._failures.note(self._observer.stored.failed_starts, self.assessment):
            self._nvml.renew_soon()  # an upgraded driver may be the cause
        before, assessment = self.assessment, self._judge(answered)
        may_have_changed = assessment is not before or Wake.RESYNC in reasons
        self._upkeep.turn(assessment, self._advertiser, may_have_changed)
        self._inquirer.follow(assessment, self._config)
        self._jobs.consider(assessment.snapshot, self._config)
        self._respond(assessment, Wake.TICK in reasons)
        self.look.conclude(assessment, self.activity)
        self._nvml.open_or_close(assessment, self._observer.reading)
        self._report(assessment)

    def _observe(self, reasons: set[WakeReason]) -> bool:
        """Whether NVML has answered."""
        observer = self._observer
        observer.config_problem = self._config_problem()
        if changed := [reason for reason in reasons if isinstance(reason, str)]:
            observer.containers.update(changed)
        # A warm NVML answers within the wait, which saves judging the node twice a tick.
        asked = self._nvml.ask_if_due(observer.reading, reasons)
        answered = observer.collect_nvml(_BRIEF_WAIT if asked and not changed else 0)
        if answered:
            self._second_look = recheck.after_answer(self._second_look)
        if self._second_look.stage == "answered":
            observer.resync()
            observer.containers.update([self._second_look.container])  # a listing shows no stop
        elif Wake.RESYNC in reasons:
            observer.resync()
        if observer.stored.pause():
            observer.forget_nvml()
        self.look.observe(answered)
        return answered

    def _config_problem(self) -> str:
        try:
            self._load_config()
        except ConfigError as error:
            return " ".join(error.cause.splitlines())
        return ""

    def _judge(self, answered: bool) -> Assessment:
        snapshot = self._observer.snapshot()
        if self._of_snapshot is None or self._of_snapshot.snapshot != snapshot:
            self._of_snapshot = assess(snapshot, self._config)
        load = self._observer.reading.load if answered else None
        pace = self._periods[self._nvml.pace]
        assessment = self._books.turn(self._of_snapshot, load, pace, self._jobs.findings)
        self.activity = self._metrics.activity = self._books.meter.activity
        if assessment is not self.assessment:
            self._take_in(assessment)
        return assessment

    def _take_in(self, assessment: Assessment) -> None:
        before, pause = self._metrics.assessment, assessment.snapshot.pause
        if pause != (before.snapshot.pause if before else None):
            self._emit(PauseChanged(pause))
        event_log.gates_choices(before, assessment)
        changes = open_findings.advance(self._open, assessment, time.monotonic())
        for finding in changes.resolved:
            self._emit(FindingChanged("finding_resolved", finding))
        for finding in changes.opened:
            self._emit(FindingChanged("finding_opened", finding))
        for finding in changes.regraded:
            self._emit(FindingChanged("finding_regraded", finding))
        self._open = changes.open
        units.notify(f"STATUS={assessment.verdict}, {len(self._open)} open findings")
        self._metrics.open_findings = tuple(entry.finding for entry in self._open.values())
        self._metrics.gpu_statuses = gpu_statuses(assessment, self._config)
        self.assessment = self._metrics.assessment = assessment

    def _emit(self, event: Event) -> None:
        event_log.tell(event)
        self._books.recorder.note(event)
        # Of findings the notifier keeps its own account, which outlasts a restart.
        if isinstance(event, RestartDecided) and event.name == "task_replaced":
            self._replaced.put(event.decision)

    def _respond(self, assessment: Assessment, is_tick: bool) -> None:
        self._responder.review(assessment)
        decision = self._responder.choose(assessment, self._open)
        due = decision.finding.container if decision else None
        self._second_look, move = recheck.advance(self._second_look, due, is_tick)
        if move == "ask-nvml":
            self._nvml.request_from_new_process()
        elif move == "act" and decision is not None:
            self._responder.act(decision, assessment)

    def _report(self, assessment: Assessment) -> None:
        replaced = tuple(self._replaced.get() for _ in range(self._replaced.qsize()))
        self._notifier.update(assessment, replaced)
        self._routes.publish(assessment, self.activity)
        if time.monotonic() >= self._listen_again_at:
            self._listen(self._config.metrics.listen)
        self._metrics.setup_faults = tuple(self._upkeep.checkup.faults)
        blind = any(finding.code == "evidence-missing" for finding in assessment.findings)
        if knows_every_gpu(assessment.snapshot) and not blind:
            self._metrics.last_good_sweep = time.time()
