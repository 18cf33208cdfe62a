"""Says what an operator should know before the gate is turned off."""

from collections.abc import Iterator
from dataclasses import replace

from agent.advertise.rules.gate import default_runtime
from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.doctor.rules.examine import examine
from agent.gpus import offer
from agent.gpus.health import faulty_gpus
from agent.model.diagnosis import Fault
from agent.model.phrases import listing, name_gpus
from agent.model.snapshot import Snapshot
from agent.setup.runtimes import Settings


def notes(
    snapshot: Snapshot, settings: Settings, changes: Settings, config: Config
) -> Iterator[str]:
    """Yields warnings of what follows if `changes` turn the gate off."""
    before, after = default_runtime(settings), default_runtime({**settings, **changes})
    live = snapshot.engine.default_runtime if snapshot.engine else before
    if RUNTIME_NAME in (before, live) and after != RUNTIME_NAME:
        yield from _no_longer_cured(snapshot, after, config)


def _no_longer_cured(snapshot: Snapshot, runtime: str, config: Config) -> Iterator[str]:
    remain = {fault.code for fault in _faults_under(RUNTIME_NAME, snapshot, config)}
    for fault in _faults_under(runtime, snapshot, config):
        if fault.code not in remain:
            yield (
                f"The gate was curing {fault.code}: {fault.message} {fault.effect} "
                "`swarm-gpu-agent doctor` has the steps."
            )
    advertised = offer.gpus_in(snapshot.configured or (), [gpu.uuid for gpu in snapshot.gpus])
    if faulty := set(faulty_gpus(snapshot)).intersection(advertised):
        yield (
            f"The gate was curing gpu-fault: it kept tasks off {name_gpus(faulty, snapshot.gpus)}, "
            "which Swarm still hands out."
        )
    if moved := [c.title for c in snapshot.containers or () if c.claim and c.claim.reason]:
        yield (
            f"Swarm does not know which GPUs the gate gave {listing(moved)}, so without the gate "
            "they may get double-booked. Replace those tasks before you start others here."
        )


def _faults_under(runtime: str, snapshot: Snapshot, config: Config) -> tuple[Fault, ...]:
    """Returns the faults that doctor would find with this as the default runtime."""
    engine, setup = snapshot.engine, snapshot.dockerd
    if engine is not None:
        engine = replace(engine, default_runtime=runtime)
    if setup is not None:
        setup = replace(setup, settings=setup.settings | {"default-runtime": runtime})
    return examine(replace(snapshot, engine=engine, dockerd=setup), config).faults
