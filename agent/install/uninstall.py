"""Runs `uninstall`: takes the agent out of the node's start-up and out of every container's way."""

import contextlib
from collections.abc import Callable

from agent.advertise.executor import Executor
from agent.advertise.facts import gather
from agent.advertise.rules import gate
from agent.allocation.formats import RUNTIME_NAME
from agent.cluster import placeholders, withholding
from agent.cluster.records import Swarm
from agent.cluster.withholding_records import NAME_PREFIX, WithholdingStep
from agent.config.schema import Config
from agent.host import gate as gate_files
from agent.host.docker.manager import manager
from agent.host.instance import sole_daemon
from agent.host.machine import Machine
from agent.host.systemd import systemctl
from agent.install.install import own_plugin
from agent.install.rules import removal
from agent.model.places import DAEMON_UNIT, SYNC_UNIT
from agent.model.plan import Refuse, RemoveOwnFile, Step
from agent.model.setup import DOCKER_PLUGIN
from agent.model.snapshot import NvmlReading
from agent.observe.observer import Observer
from agent.util.errors import NoAnswerError


def uninstall(machine: Machine, config: Config, executor: Executor) -> list[str]:
    """Removes the units, turns the gate off, and returns notes for the operator."""
    gate_steps, notes = _plan_for_gate(machine, config.with_gate(False))
    # A refusal that leaves the gate on must leave its daemon too.
    executor.carry_out(step for step in gate_steps[:1] if isinstance(step, Refuse))
    present = [unit for unit in (DAEMON_UNIT, SYNC_UNIT) if systemctl.read(unit) is not None]
    executor.carry_out(removal.plan_unit_removal(present))
    # A daemon that was started by hand would bring the gate back.
    with contextlib.nullcontext() if executor.dry_run else sole_daemon(config.paths.run):
        executor.carry_out(gate_steps)
    executor.carry_out([RemoveOwnFile(DOCKER_PLUGIN)] if own_plugin() else [])
    return notes


def remove_placeholders(
    config: Config, tell: Callable[[WithholdingStep], None], dry_run: bool
) -> list[str]:
    """Removes placeholders and their image, and returns notes for the operator.

    Call it once the daemon is gone, which would bring them back.
    """
    try:
        with manager(config.docker, local=True) as api:
            node_id, has_image = placeholders.own_node_id(api), placeholders.has_image(api)
            swarm = placeholders.with_nodes(api, placeholders.read(api)) if node_id else Swarm()
            steps, notes = removal.plan_placeholder_removal(swarm, node_id, has_image)
            withholding.carry_out(api, steps, tell, dry_run)
    except NoAnswerError as error:
        if not config.cluster.withhold:
            return []
        return [
            f"Placeholders may remain. {error.cause} Once it answers, run `uninstall` again, or "
            f"remove any {NAME_PREFIX}* services on a manager."
        ]
    return notes


def _plan_for_gate(machine: Machine, config: Config) -> tuple[list[Step], list[str]]:
    observer = Observer(machine, config)
    observer.resync()
    file = observer.setup.file
    is_registered = file is not None and RUNTIME_NAME in gate.runtimes(file.settings)
    if not (is_registered or config.gate.path.exists()):
        return [], []
    # With no reading the GPU list stays as it is. NVML only helps to name what the gate cured.
    facts = gather(machine, config, observer.scan_once(), NvmlReading())
    machine.nvml.close()
    wrapper = removal.retired_wrapper(facts, config)
    counted = facts.snapshot.counted
    text = gate_files.render_retired_wrapper(wrapper.next_runtime, counted, wrapper.keeps_runc)
    return removal.plan_gate_removal(facts, config, gate_files.holds(wrapper.path, text.encode()))
