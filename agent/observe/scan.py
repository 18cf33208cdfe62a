"""Defines what the daemon reads of the node at one time, and makes a command's single scan."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from agent.config.schema import Config
from agent.host import snapshot_file
from agent.host.machine import this_machine
from agent.model.snapshot import NvmlReading, Snapshot
from agent.model.stored import KeptXids
from agent.observe.observer import Observer


class RecheckRequest(NamedTuple):
    """Asks for evidence on a container that is all newer than the request."""

    container: str
    at: float  # by the monotonic clock


@dataclass(frozen=True)
class Scan:
    """Holds a snapshot, and what else the daemon's parts need that no saved snapshot may have.

    Times are by the monotonic clock.
    """

    config: Config  # a new object after each reload
    snapshot: Snapshot
    at: float = 0.0  # 0 if nothing has been read yet
    listed_at: float = 0.0  # when the containers and the set-up were last read in full
    reading: NvmlReading = field(default_factory=NvmlReading)
    is_reading_new: bool = False
    reading_period: float = 0.0  # how often NVML is read at present
    daemon_json: bytes | None = None  # it can hold secrets
    xids: KeptXids = field(default_factory=KeptXids)  # the stored ones and the kernel log's
    awaits_reload: bool = False  # the config file has changed in what `sync` goes by
    needs_restart: tuple[str, ...] = ()  # the sections that the last reload could not apply
    rechecked: RecheckRequest | None = None  # the last request that was met


def load_or_scan(
    source: Path | None, config: Config, *, thorough: bool = False
) -> tuple[Snapshot, Config]:
    """Returns the snapshot saved in `source`, or else a scan of this node, and its config.

    A snapshot is judged by its own node's config, so that it reads the same everywhere.
    """
    if source is not None:
        snapshot, its_config = snapshot_file.read(source)
        return snapshot, its_config or config
    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config)
        return thorough_scan(observer) if thorough else observer.scan_once(), config


def thorough_scan(observer: Observer) -> Snapshot:
    """Scans the node, and adds the slow checks of dockerd's set-up that `doctor` needs."""
    snapshot = observer.scan_once()
    observer.setup.consult(observer.config)
    return replace(snapshot, dockerd=observer.setup.dockerd)
