"""Puts an earlier day in the usage database, so that `usage` has hours to add up."""

import time
from dataclasses import replace

from agent.allocation.assignment import DEFAULT_KIND, variable_for
from agent.config.schema import Config
from agent.demo.node import GPUS
from agent.model.activity import GpuLoad, ProcessLoad
from agent.model.snapshot import Container, GpuUse, Snapshot
from agent.usage import write
from agent.usage.database import path_of
from agent.usage.rules.hold_counter import Now
from agent.usage.rules.meter import Meter
from agent.verify.assess import assess

_HOUR, _HOURS = 3600, 24
# One for each GPU: its service, its owner, and for how many hours it works before it sleeps.
_JOBS = (("train", "ada", 23), ("notebook", "bob", 2))


def record_a_day(config: Config) -> None:
    """Has the real meter count 24 hours of two jobs, and stores them as ended holds."""
    assessment, meter = assess(_snapshot(), config), Meter()
    start = time.time() - _HOURS * _HOUR
    for hour in range(_HOURS + 1):
        load = {
            gpu.uuid: GpuLoad(processes={gpu.index: ProcessLoad(None, hour <= busy_hours, _HOUR)})
            for gpu, (_, _, busy_hours) in zip(GPUS, _JOBS, strict=True)
        }
        now = Now(wall=start + hour * _HOUR, uptime=hour * _HOUR)
        meter.advance(assessment, load, config.usage, now, patience=2 * _HOUR)
    day = meter.checkpoint()
    ended = tuple(replace(hold, ended=True) for hold in day.holds)
    write.write(path_of(config.paths), replace(day, holds=ended))


def _snapshot() -> Snapshot:
    """Builds a node with a job on each GPU. A job is one process, whose PID is its GPU's index."""
    containers, uses = [], []
    for gpu, (service, owner, _) in zip(GPUS, _JOBS, strict=True):
        resources = {variable_for(DEFAULT_KIND): gpu.uuid}
        containers.append(
            Container(
                service,
                service,
                "pytorch",
                gpu.index,
                service=service,
                labels={"owner": owner},
                resources=resources,
            )
        )
        uses.append(GpuUse(gpu.uuid, gpu.index, "python", service))
    return Snapshot(
        "simulated-node",
        DEFAULT_KIND,
        GPUS,
        gpus_complete=True,
        use_known=tuple(gpu.uuid for gpu in GPUS),
        uses=tuple(uses),
        containers=tuple(containers),
    )
