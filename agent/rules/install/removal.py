"""The steps of `uninstall`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from agent.allocation.formats import RUNTIME_NAME
from agent.config import Config
from agent.errors import AgentError
from agent.model.plan import (
    ControlUnit,
    Facts,
    Refuse,
    RetireStub,
    Step,
)
from agent.model.setup import NVIDIA_RUNTIME
from agent.phrases import listing
from agent.rules.advertise import gate
from agent.rules.advertise import plan as sync
from agent.rules.advertise.target import target


def plan_unit_removal(present: Sequence[str]) -> list[Step]:
    return [ControlUnit("remove", unit) for unit in present]


def retired_stub(facts: Facts, config: Config) -> RetireStub:
    """What is left of the gate: containers that were made under it still call it."""
    entry = gate.runtimes(facts.file.settings).get(RUNTIME_NAME)
    registered = entry.get("path") if isinstance(entry, dict) else None
    try:
        stub = gate.stub(facts.file.settings, config, facts.written.default_runtime)
        next_runtime = stub.next_runtime
    except AgentError:  # the default runtime has changed since the gate was on
        next_runtime = (NVIDIA_RUNTIME,)
    return RetireStub(Path(registered or config.gate.path), next_runtime)


def plan_gate_removal(
    facts: Facts, config: Config, is_retired: bool
) -> tuple[list[Step], list[str]]:
    """Its steps, and what the operator should know. `config` has the gate off."""
    engine = facts.snapshot.engine
    live = engine.resources if engine else ()
    if gate.has_replicas((*(facts.snapshot.configured or ()), *live)):
        refusal = Refuse(
            "This node advertises GPU replicas, and no task could start on one without the gate. "
            "Nothing was changed.",
            "Set gpus.replicas to 1, drain the node, and run `swarm-gpu-agent sync "
            "--restart-docker`. Then uninstall.",
        )
        return [refusal], []
    goal, stub = target(facts, config), retired_stub(facts, config)
    written = sync.after_write(facts, goal)
    changes = [*sync.write_steps(facts, goal), *sync.reload_steps(written, config)]
    # The stub goes first: after that, containers work whatever becomes of the rest.
    steps: list[Step] = [] if is_retired else [stub]
    if changes:
        steps += [sync.start_check(written), *changes]
    return steps, [*goal.notes, *_what_remains(written, stub)]


def _what_remains(facts: Facts, stub: RetireStub) -> Iterator[str]:
    containers, path = facts.snapshot.containers or (), facts.file.path
    if leased := [c.title for c in containers if c.claim is not None and not c.service]:
        yield (
            f"The gate chose the GPUs of {listing(leased)}. From their next start, containers get "
            "what their image asks for, which for a CUDA image is every GPU."
        )
    if gate.default_runtime(facts.file.settings) == RUNTIME_NAME:
        yield f"Have the owner of {path} set default-runtime to nvidia."
    yield (
        f"Containers that were made under the gate need {stub.path}, and {RUNTIME_NAME} in "
        f"{path}. Remove those only when no such container is left."
    )
