"""The looks that `status` and `snapshot` take for themselves, with no daemon."""

import contextlib
from pathlib import Path
from typing import Any

from agent.config import Config
from agent.host import snapshot_file
from agent.host.machine import Machine, this_machine
from agent.host.watched_config import WatchedConfig
from agent.model.activity import Activity
from agent.model.seen import Snapshot
from agent.observe.look import recall_or_look
from agent.observe.observer import Observer
from agent.observe.status import describe
from agent.rules.verify.assess import assess
from agent.rules.verify.redact import redacted


def live_status(config: Config) -> dict[str, Any]:
    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config)
        return _describe_look(observer.look_once(), observer)


def saved_status(source: Path, config: Config) -> dict[str, Any]:
    """A snapshot holds no load, so those figures are unknown."""
    snapshot, config = recall_or_look(source, config)
    return describe(assess(snapshot, config), Activity(), config)


def print_snapshot(config: Config) -> None:
    snapshot, _ = recall_or_look(None, config, thorough=True)
    print(snapshot_file.dumps(redacted(snapshot, config), config))


class OwnLooks:
    """One after another, for `--watch`. They share an NVML client, which bounds stuck calls."""

    def __init__(self, given: Path | None) -> None:
        self._config = WatchedConfig(given)
        self._machine: tuple[Config, Machine] | None = None

    def next(self) -> dict[str, Any]:
        config = self._config.load()
        if self._machine is None or self._machine[0] is not config:
            self.close()
            self._machine = config, this_machine(config)
        machine = self._machine[1]
        observer = Observer(machine, config)
        if not observer.recall.pause():
            return _describe_look(observer.look_once(), observer)
        machine.nvml.close()  # a forgotten screen must not block the maintenance
        observer.resync()
        return _describe_look(observer.snapshot(), observer)

    def close(self) -> None:
        if self._machine is not None:
            self._machine[1].close()
        self._machine = None


def _describe_look(snapshot: Snapshot, observer: Observer) -> dict[str, Any]:
    assessment = assess(snapshot, observer.config)
    return describe(assessment, Activity(observer.reading.load), observer.config)
