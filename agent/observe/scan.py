"""One look at the node, or at a snapshot of one, with no daemon."""

import contextlib
from dataclasses import replace
from pathlib import Path

from agent.config.schema import Config
from agent.host import snapshot_file
from agent.host.machine import this_machine
from agent.model.snapshot import Snapshot
from agent.observe.observer import Observer


def load_or_scan(
    source: Path | None, config: Config, *, thorough: bool = False
) -> tuple[Snapshot, Config]:
    """A snapshot is judged by its own node's config, so that it reads the same everywhere."""
    if source is not None:
        snapshot, its_config = snapshot_file.read(source)
        return snapshot, its_config or config
    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config)
        return thorough_scan(observer) if thorough else observer.scan_once(), config


def thorough_scan(observer: Observer) -> Snapshot:
    snapshot = observer.scan_once()
    observer.setup.consult(observer.config)
    return replace(snapshot, dockerd=observer.setup.dockerd)
