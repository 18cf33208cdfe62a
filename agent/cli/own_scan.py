"""Makes the scans that `status` and `snapshot` do for themselves, with no daemon."""

import contextlib
import time
from pathlib import Path

from agent.config.schema import Config
from agent.host import snapshot_file
from agent.host.machine import Machine, this_machine
from agent.host.watched_config import WatchedConfig
from agent.model.activity import GpuHold
from agent.model.snapshot import Snapshot
from agent.observe.observer import Observer
from agent.observe.scan import load_or_scan
from agent.status.describe import describe
from agent.status.records import Status
from agent.status.snapshot import redacted
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.rules.holders import activity_of_scan
from agent.util.errors import AgentError
from agent.verify.assess import assess


def live_status(given: Path | None) -> Status:
    """Scans the node once, and returns its `status` document."""
    config, problem = WatchedConfig(given).in_force()
    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config, problem)
        return _describe_scan(observer.scan_once(), observer)


def saved_status(source: Path, config: Config) -> Status:
    """Judges a saved snapshot, and returns its `status` document."""
    snapshot, config = load_or_scan(source, config)
    return describe(assess(snapshot, config), None, config)


def print_snapshot(config: Config) -> None:
    """Prints a thorough scan as JSON, without the labels and variables that no rule reads."""
    snapshot, _ = load_or_scan(None, config, thorough=True)
    print(snapshot_file.dumps(redacted(snapshot, config), config))


class OwnScans:
    """Scans again and again, for `--watch`.

    The scans share an NVML client, which bounds the number of stuck calls.
    """

    def __init__(self, given: Path | None) -> None:
        self._config = WatchedConfig(given)
        self._machine: tuple[Config, Machine] | None = None

    def next(self) -> Status:
        """Scans with the config now in force. While the agent is paused, NVML stays closed."""
        config, problem = self._config.in_force()
        if self._machine is None or self._machine[0] != config:
            self.close()
            self._machine = config, this_machine(config)
        machine = self._machine[1]
        observer = Observer(machine, config, problem)
        if not observer.stored.pause():
            return _describe_scan(observer.scan_once(), observer)
        machine.nvml.close()  # a forgotten screen must not block the maintenance
        observer.resync()
        return _describe_scan(observer.snapshot(), observer)

    def close(self) -> None:
        """Closes the NVML and Docker clients. The next scan opens new ones."""
        if self._machine is not None:
            self._machine[1].close()
        self._machine = None


def _describe_scan(snapshot: Snapshot, observer: Observer) -> Status:
    config = observer.config
    assessment, holds = assess(snapshot, config), _open_holds(config)
    activity = activity_of_scan(
        assessment, observer.reading.load, config.usage, holds, time.monotonic()
    )
    return describe(assessment, activity, config)


def _open_holds(config: Config) -> tuple[GpuHold, ...]:
    """Reads the open holds from the usage database, without which idleness is unknown.

    If it cannot be read there are none, since its faults are the daemon's to report.
    """
    try:
        return read.open_holds(path_of(config.paths))
    except AgentError:
        return ()
