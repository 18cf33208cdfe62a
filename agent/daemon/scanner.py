"""Reads Docker, NVML and the node's files whenever something may have changed."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from agent.config.schema import Config
from agent.daemon import wakeups
from agent.daemon.cuda_tester import CudaTester
from agent.daemon.failure_log import FailureLog
from agent.daemon.guard import Guard
from agent.daemon.loop import Loop
from agent.daemon.nvml_watch import NvmlWatch
from agent.daemon.status_scan import StatusScan
from agent.daemon.wakeups import Inbox, Wake, WakeReason
from agent.host.instance import NvmlMarker
from agent.host.machine import Machine
from agent.host.systemd import units
from agent.observe.observer import Observer
from agent.observe.scan import RecheckRequest, Scan
from agent.part import NodeState
from agent.util.errors import ConfigError
from agent.util.log import log

_IDLE_POLL = 60.0
_IDLE_POLL_IN_A_CLUSTER = 10.0  # the swarm should hear of a lost GPU before it books it
_FIRST_READING_WAIT = 2.0
_BRIEF_WAIT = 0.01
_PATIENCE = 60.0  # short of the unit's watchdog, so that the alert goes out before the restart
# Their connections and locks are set up once.
_NEED_RESTART = ("docker", "nvml", "paths")


class Scanner:
    """Makes scans on its own thread, and has the loop judge each before it makes the next."""

    def __init__(
        self,
        machine: Machine,
        config: Config,
        load_config: Callable[[], Config],
        inbox: Inbox,
        loop: Loop,
        failure_log: FailureLog,
    ) -> None:
        self._machine = machine
        self._load_config = load_config
        self._inbox = inbox
        self._loop = loop
        self._failure_log = failure_log
        self.guard = Guard("scanner", _PATIENCE, loop.wake)
        self._observer = observer = Observer(machine, config)
        self._nvml = NvmlWatch(
            machine.nvml, NvmlMarker(config.paths.run), lambda: bool(observer.stored.pause())
        )
        self.status = StatusScan(machine, observer, self._nvml, lambda: inbox.post(Wake.SCAN))
        self._cuda = CudaTester(
            machine.cuda, observer.health, self._nvml, lambda: inbox.post(Wake.SCAN)
        )
        self._timers = wakeups.Timers(_periods(config))
        self._needs_restart: tuple[str, ...] = ()
        self._listed_at = 0.0
        self._recheck_requests: deque[RecheckRequest] = deque(maxlen=1)
        self._rechecking: RecheckRequest | None = None
        self._rechecked: RecheckRequest | None = None

    def request_recheck(self, request: RecheckRequest) -> None:
        """Asks, from any thread, for a scan whose evidence on a container is all newer than now."""
        self._recheck_requests.append(request)
        self._inbox.post(Wake.SCAN)

    def run(self, await_inventory: Callable[[NodeState], None]) -> None:
        """Scans until the inbox says to stop, and then stops the loop."""
        try:
            with self.guard:
                self._start()
            reasons: set[WakeReason] = {Wake.SCAN}
            while Wake.STOP not in reasons:
                if self.guard.has_failed_since(self._listed_at):
                    reasons.add(Wake.RESYNC)  # that turn may have dropped some of Docker's events
                with self.guard:
                    self._turn(reasons, await_inventory)
                rest = min(self._timers.rest(), units.watchdog_interval() or _IDLE_POLL)
                reasons = self._inbox.wait(rest) | self._timers.due()
            self._cuda.abandon()
            self._machine.close()
        finally:
            self._loop.stop()

    def _start(self) -> None:
        observer = self._observer
        try:
            wakeups.follow_events(self._machine.docker, self._inbox)
            self._nvml.request(with_health=True)
            self._resync()
            observer.collect_nvml(_FIRST_READING_WAIT)
            snapshot, action = observer.snapshot(), observer.config.respond.action
            log.info("ready", gpus=len(snapshot.gpus), resource_kind=snapshot.kind, action=action)
        finally:
            units.notify("READY=1")

    def _turn(self, reasons: set[WakeReason], await_inventory: Callable[[NodeState], None]) -> None:
        if Wake.RELOAD in reasons and self._reload():
            reasons |= set(self._timers.periods)  # the timers have started afresh
        answered = self._observe(reasons)
        if reasons == {Wake.NVML_REPLY} and not answered and self._machine.nvml.is_open:
            return  # that reply was taken in the turn before
        if self._failure_log.note(self._observer.stored.failed_starts, self._loop.state.assessment):
            self._nvml.renew_soon()  # an upgraded driver may be the cause
        on_disk = self._config_on_disk()
        self._cuda.collect()
        state = self._loop.judge(self._scan(answered, on_disk))
        if state is None:
            return
        self._cuda.advance(state, await_inventory)  # before a gate that waits for this scan goes on
        if self.status.is_complete(state):
            await_inventory(state)  # the gate reads that as soon as it has its answer
            self.status.answer(state, is_config_current=on_disk == state.scan.config)
        self._nvml.open_or_close(state.assessment, self._observer.reading, self._cuda.is_running)

    def _observe(self, reasons: set[WakeReason]) -> bool:
        """Reads whatever is due, and tells whether NVML has answered."""
        observer = self._observer
        if changed := [reason for reason in reasons if isinstance(reason, str)]:
            observer.take_changes(changed)
        if self._recheck_requests:
            self._nvml.request_from_new_process()
            self._rechecking = self._recheck_requests.pop()
        # A warm NVML answers within the wait, which saves judging the node twice a tick.
        asked = self._nvml.ask_if_due(observer.reading, reasons)
        answered = observer.collect_nvml(_BRIEF_WAIT if asked and not changed else 0)
        if answered and (request := self._rechecking) is not None:
            self._rechecking = None
            self._resync()
            observer.containers.update([request.container])  # a listing shows no stop
            self._rechecked = request  # last, so that a scan that fails confirms nothing
        elif Wake.RESYNC in reasons:
            self._resync()
        if observer.stored.pause():
            observer.forget_nvml()
        if self.status.advance(answered):
            self._listed_at = time.monotonic()
        return answered

    def _resync(self) -> None:
        self._observer.resync()
        self._listed_at = time.monotonic()

    def _scan(self, answered: bool, on_disk: Config) -> Scan:
        observer, config = self._observer, self._observer.config
        return Scan(
            config,
            observer.snapshot(),
            at=time.monotonic(),
            listed_at=self._listed_at,
            reading=observer.reading,
            is_reading_new=answered,
            reading_period=self._timers.periods[self._nvml.pace],
            daemon_json=observer.daemon_json,
            xids=observer.stored.kept_xids,
            awaits_reload=on_disk.node_setup != config.node_setup,
            needs_restart=self._needs_restart,
            rechecked=self._rechecked,
        )

    def _config_on_disk(self) -> Config:
        """Reads the config file. If it is broken, the snapshot says so, and the old one stands."""
        try:
            config = self._load_config()
        except ConfigError as error:
            self._observer.config_problem = " ".join(error.cause.splitlines())
            return self._observer.config
        self._observer.config_problem = ""
        return config

    def _reload(self) -> bool:
        """Takes up the config file, and tells whether it could."""
        units.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = self._load_config()
        except ConfigError as error:
            log.error("config_rejected", message=error.cause, fix="The old config stays in force.")
            return False
        finally:
            units.notify("READY=1")
        fixed = {name: getattr(self._observer.config, name) for name in _NEED_RESTART}
        self._needs_restart = tuple(name for name in fixed if getattr(config, name) != fixed[name])
        self._observer.config = replace(config, **fixed)
        self._timers = wakeups.Timers(_periods(config))
        return True


def _periods(config: Config) -> dict[Wake, float]:
    return {
        Wake.TICK: config.verify.interval,
        Wake.RESYNC: config.verify.resync,
        Wake.HEALTH: config.health.interval,
        Wake.IDLE_POLL: _IDLE_POLL_IN_A_CLUSTER if config.cluster.is_served else _IDLE_POLL,
    }
