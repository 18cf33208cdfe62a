"""Reads dockerd's flags and file together, and finds the resource kind that follows from them."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from agent.allocation.assignment import DEFAULT_KIND
from agent.config.schema import Config
from agent.gpus import offer
from agent.host.docker import daemon_json
from agent.host.machine import Machine
from agent.host.state_files import Stores
from agent.model.daemon_json import DaemonJson
from agent.model.setup import Launch
from agent.model.snapshot import Engine
from agent.util.errors import NoAnswerError


@dataclass(frozen=True)
class DockerdConfig:
    """Holds dockerd's flags and daemon.json, unredacted, and the resources that they list."""

    launch: Launch
    file: DaemonJson
    resources: tuple[str, ...]  # for dockerd's next start

    @classmethod
    def read(cls, machine: Machine) -> "DockerdConfig":
        """Finds how dockerd is started, and reads the daemon.json that this names."""
        launch = machine.dockerd.launch()
        file = daemon_json.read(Path(launch.config_file))
        return cls(launch, file, offer.configured(launch, file.settings))


def resource_kind(config: Config, dockerd: DockerdConfig | None, engine: Engine | None) -> str:
    """Returns the kind of the GPUs that no rule in `gpus.kinds` takes.

    The config's comes first, then the one in dockerd's lists, the stored one, and the default.
    """
    if config.resource_kind:
        return config.resource_kind
    remembered = None
    with contextlib.suppress(NoAnswerError):
        remembered = Stores(config.paths).written.read().kind
    lists = (
        dockerd.resources if dockerd else (),
        engine.resources if engine else (),
        offer.ignored_in_file(dockerd.file.settings) if dockerd else (),
    )
    ruled = config.gpus.kinds
    unruled = ([e for e in each if offer.split_entry(e)[0] not in ruled] for each in lists)
    if remembered in ruled:
        remembered = None
    return offer.gpu_kind(*unruled) or remembered or DEFAULT_KIND
