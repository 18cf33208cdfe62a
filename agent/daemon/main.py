"""Puts the daemon together: the scanner, the loop, and a worker for each part."""

import functools
import threading
from collections.abc import Callable

from agent.advertise.advertiser import Advertiser
from agent.advertise.inventory_writer import InventoryWriter
from agent.alerts.notifier import Notifier
from agent.allocation.assignment import DEFAULT_KIND
from agent.cluster.accounts_inquirer import AccountsInquirer
from agent.cluster.inquirer import Inquirer
from agent.cluster.scrape_targets import ScrapeTargets
from agent.cluster.swarm_watch import SwarmWatch
from agent.cluster.withholder import Withholder
from agent.config.schema import Config
from agent.daemon.event_log import EventLog
from agent.daemon.failure_log import FailureLog
from agent.daemon.loop import Loop
from agent.daemon.routes import Routes
from agent.daemon.scanner import Scanner
from agent.daemon.server import HttpServer
from agent.daemon.state_saver import StateSaver
from agent.daemon.wakeups import Inbox, Wake
from agent.daemon.worker import Worker
from agent.doctor.monitor import SetupMonitor
from agent.host.machine import Connect
from agent.host.systemd import units
from agent.jobs import clearance
from agent.jobs.dispatcher import Dispatcher
from agent.model.snapshot import Snapshot
from agent.observe.scan import Scan
from agent.part import NodeState, Part
from agent.respond.responder import Responder
from agent.status.metrics import Metrics
from agent.usage.accounting import Accountant
from agent.usage.recorder import Recorder
from agent.util.log import log

_INVENTORY_TIMEOUT = 1.0


class Daemon:
    """Runs the agent on one node. Post to `inbox` to have it scan, reload or stop."""

    def __init__(
        self,
        load_config: Callable[[], Config],
        config: Config,
        connect: Connect,
        remember: Callable[[Config], None] = lambda _: None,
    ) -> None:
        """Builds the scanner, loop and parts. `remember` gets each config that is put to use."""
        self.inbox = inbox = Inbox()
        self._config = config
        self._metrics, self._routes = metrics, routes = Metrics(), Routes()
        machine = connect(config, functools.partial(inbox.post, Wake.NVML_REPLY))
        blank = Snapshot(machine.kernel.hostname(), config.resource_kind or DEFAULT_KIND)
        self._accountant = Accountant()
        self._loop = loop = Loop(Scan(config, blank), self._accountant)
        failure_log = FailureLog(metrics.failed_starts, loop.emit)
        self.scanner = scanner = Scanner(machine, config, load_config, inbox, loop, failure_log)

        scan_again = functools.partial(inbox.post, Wake.SCAN)
        resync = functools.partial(inbox.post, Wake.RESYNC)
        self._log = Worker(EventLog(), loop.wake)
        self._inventory = Worker(InventoryWriter(), loop.wake)
        parts: tuple[Part, ...] = (
            StateSaver(config.paths, remember),
            Responder(
                machine.docker,
                metrics.actions,
                loop.emit,
                scan_again,
                scanner.request_recheck,
                loop.state_to_act_on,
            ),
            Notifier(config.paths, metrics.deliveries),
            Recorder(config.paths),
            SetupMonitor(metrics.show_setup_faults),
            Advertiser(connect, on_change=resync),
            Withholder(),
            Inquirer(config.paths, scan_again, clearance.refine),
            AccountsInquirer(self._accountant.tell_owners),
            Dispatcher(loop.emit, metrics.show_jobs),
            SwarmWatch(),
            ScrapeTargets(),
            HttpServer(metrics, routes, on_change=resync),
        )
        others = (Worker(part, loop.wake) for part in parts)
        self._workers = (self._log, self._inventory, *others)

    @property
    def state(self) -> NodeState | None:
        """Returns the node as it was last judged, or None before the first scan."""
        state = self._loop.state
        return state if state.scan.at else None

    def await_log(self, state: NodeState, timeout: float) -> None:
        """Waits until the events up to that state are in the log, or for `timeout`."""
        self._log.catch_up(state, timeout)

    def run(self) -> None:
        """Runs until `Wake.STOP` is posted. The calling thread becomes the loop's."""
        self._accountant.resume(self._config.paths)
        for worker in self._workers:
            worker.start(self._config)
        await_inventory = functools.partial(self._inventory.catch_up, timeout=_INVENTORY_TIMEOUT)
        threading.Thread(
            target=self.scanner.run, args=(await_inventory,), name="scanner", daemon=True
        ).start()
        try:
            self._loop.run(self._workers, self.scanner.guard, self._show)
        finally:
            units.notify("STOPPING=1")
            for worker in self._workers:
                worker.stop()
            for worker in self._workers:
                worker.join()
        log.info("stopped")

    def _show(self, state: NodeState) -> None:
        self._metrics.show(state)
        if state.scan.at:
            self._routes.publish(state.assessment, state.activity, state.scan.at)
