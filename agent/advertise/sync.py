"""Does the I/O of `sync`, which scans the node and brings it in line with its GPUs."""

import contextlib
import signal

from agent.advertise.executor import Executor
from agent.advertise.facts import gather
from agent.advertise.rules.plan import Plan
from agent.config.schema import Config
from agent.host.docker.manager import count_managers
from agent.host.instance import nudge_daemon
from agent.host.machine import Machine
from agent.model.plan import Facts, Managers
from agent.observe.observer import Observer
from agent.util.errors import AgentError, NoAnswerError


def scan(machine: Machine, config: Config) -> Facts:
    """Scans the node once, closes NVML, and returns the facts for a plan."""
    observer = Observer(machine, config)
    snapshot = observer.scan_once()
    machine.nvml.close()
    return gather(machine, config, snapshot, observer.reading)


def managers(facts: Facts, config: Config) -> Managers | None:
    """Counts the swarm's managers. Returns None on a worker, or if they do not answer."""
    engine = facts.snapshot.engine
    if engine is None or not engine.manager:
        return None
    try:
        return count_managers(config.docker)
    except NoAnswerError:
        return None


def carry_out(plan: Plan, executor: Executor, config: Config) -> None:
    """Carries out the plan. Unless it is a dry run, the daemon then reloads, even on failure."""
    try:
        executor.carry_out(plan.steps)
    finally:
        if not executor.dry_run:
            with contextlib.suppress(AgentError):  # so that the daemon works from the same config
                nudge_daemon(config.paths.run, signal.SIGHUP)
