"""`uninstall`: takes the agent out of the node's start-up, and out of every container's way."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agent.actions.sync import Plan, Sync
from agent.allocation.formats import RUNTIME_NAME
from agent.cli.say import say
from agent.cli.steps import Step, require_systemd_and_root, take
from agent.config import Config
from agent.errors import AgentError, Exit
from agent.host import gate as gate_files
from agent.host import systemctl
from agent.host.instance import sole_daemon
from agent.host.machine import this_machine
from agent.host.state_files import Stores
from agent.model.seen import NvmlReading, Snapshot
from agent.model.setup import DAEMON_UNIT, NVIDIA_RUNTIME, SYNC_UNIT
from agent.observe.observer import Observer
from agent.phrases import listing
from agent.rules.advertise import gate


def run_uninstall(config: Config, *, dry_run: bool) -> Exit:
    require_systemd_and_root("uninstall")
    config = _without_gate(config)
    present = [unit for unit in (DAEMON_UNIT, SYNC_UNIT) if systemctl.read(unit) is not None]
    steps = [Step(f"stop and remove {unit}", partial(systemctl.remove, unit)) for unit in present]
    notes: list[str] = []
    with contextlib.closing(this_machine(config)) as machine:
        observer, sync = Observer(machine, config), Sync(machine, config)
        observer.resync()
        snapshot = observer.snapshot()
        gate_steps: list[Step] = []
        if _has_had_gate(config, observer):
            # With no reading the GPU list stays as it is, so the driver may be gone already.
            plan = sync.plan(NvmlReading(), snapshot.containers or ())
            _refuse_replicas(plan)
            gate_steps += _gate_steps(config, sync, plan)
            notes += _notes(config, plan, snapshot)
        take(steps, dry_run)
        # A daemon that was started by hand would bring the gate back.
        with contextlib.nullcontext() if dry_run else sole_daemon(config.paths.run):
            take(gate_steps, dry_run)
    if not (steps or gate_steps):
        say("Nothing to uninstall.")
    elif not dry_run:
        say(f"Docker still advertises the GPUs. The config and {config.paths.state} stay too.")
    for note in notes:
        say(f"note: {note}")
    return Exit.OK


def _has_had_gate(config: Config, observer: Observer) -> bool:
    dockerd = observer.setup.config
    registered = dockerd is not None and RUNTIME_NAME in gate.runtimes(dockerd.file.settings)
    return registered or config.gate.path.exists()


def _without_gate(config: Config) -> Config:
    return config.model_copy(update={"gate": config.gate.model_copy(update={"enabled": False})})


def _refuse_replicas(plan: Plan) -> None:
    if gate.has_replicas((*plan.configured, *(plan.engine.resources if plan.engine else ()))):
        raise AgentError(
            "This node advertises GPU replicas, and no task could start on one without the gate. "
            "Nothing was changed.",
            "Set gpus.replicas to 1, drain the node, and run `swarm-gpu-agent sync "
            "--restart-docker`. Then uninstall.",
        )


def _gate_steps(config: Config, sync: Sync, plan: Plan) -> Iterator[Step]:
    """The stub goes first: after that, containers work whatever becomes of the rest."""
    path = _stub_path(config, plan)
    text = gate_files.render_retired_stub(_next_runtime(config, plan)).encode()
    if not gate_files.holds(path, text):
        what = f"replace {path} with a stub that only passes calls on"
        yield Step(what, partial(gate_files.write, path, text, 0o755))
    if plan.writes:
        yield Step(f"write {plan.before.path}: it {plan.change}", partial(sync.write, plan))
    if plan.reload_pending and config.advertise.write:
        yield Step("reload dockerd, which restarts nothing", partial(sync.reload, plan))


def _stub_path(config: Config, plan: Plan) -> Path:
    entry = gate.runtimes(plan.before.settings).get(RUNTIME_NAME)
    registered = entry.get("path") if isinstance(entry, dict) else None
    return Path(registered or config.gate.path)


def _next_runtime(config: Config, plan: Plan) -> tuple[str, ...]:
    try:
        earlier_default = Stores(config.paths).written.read().default_runtime
        return gate.stub(plan.before.settings, config, earlier_default).next_runtime
    except AgentError:  # the default runtime has changed since the gate was on
        return (NVIDIA_RUNTIME,)


def _notes(config: Config, plan: Plan, snapshot: Snapshot) -> Iterator[str]:
    yield from plan.notes
    claims = ((c.title, c.claim) for c in snapshot.containers or () if not c.service)
    if leased := [title for title, claim in claims if claim is not None]:
        yield (
            f"The gate chose the GPUs of {listing(leased)}. From their next start, containers get "
            "what their image asks for, which for a CUDA image is every GPU."
        )
    if gate.default_runtime(plan.after.settings) == RUNTIME_NAME:
        yield f"Have the owner of {plan.before.path} set default-runtime to nvidia."
    yield (
        f"Containers that were made under the gate need {_stub_path(config, plan)}, and "
        f"{RUNTIME_NAME} in {plan.before.path}. Remove those only when no such container is left."
    )
