"""Plans the steps of `uninstall`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from agent.advertise.rules import gate
from agent.advertise.rules import plan as sync
from agent.advertise.rules.target import counted_variables, target
from agent.allocation.formats import RUNTIME_NAME
from agent.cluster.records import Swarm
from agent.cluster.rules import withhold
from agent.cluster.withholding_records import NAME_PREFIX, RemoveImage, WithholdingStep
from agent.config.schema import Config
from agent.model.phrases import listing
from agent.model.plan import (
    ControlUnit,
    Facts,
    Refuse,
    RetireGateWrapper,
    Step,
)
from agent.model.setup import NVIDIA_RUNTIME
from agent.util.errors import AgentError


def plan_unit_removal(present: Sequence[str]) -> list[Step]:
    """Returns a step that stops and removes each unit, in the order given."""
    return [ControlUnit("remove", unit) for unit in present]


def plan_placeholder_removal(
    swarm: Swarm, own_node_id: str, has_image: bool
) -> tuple[list[WithholdingStep], list[str]]:
    """Plans the removal of the placeholders that no agent would release, and returns notes too.

    The leader removes all of them. Any other manager removes only its own node's. A worker sees no
    swarm, and has no `own_node_id`.
    """
    present, own_node = withhold.own_placeholders(swarm), swarm.node(own_node_id)
    leads = own_node is not None and own_node.leader
    going = [each for each in present if leads or withhold.node_id_of(each) == own_node_id]
    steps = withhold.plan_release(swarm, going, "the agent is being uninstalled")
    notes = []
    if staying := [each.name for each in present if each not in going]:
        notes.append(
            f"The leading manager's agent keeps {listing(staying)}. If it has none, remove them "
            "with `docker service rm`."
        )
    if going and leads and sum(node.role == "manager" for node in swarm.nodes) > 1:
        notes.append("No GPU is withheld until a manager with the agent leads the swarm.")
    if has_image:
        steps.append(RemoveImage(even_if_used=True))
    if has_image and own_node is None:
        notes.append(
            "A GPU of this node may stay withheld, as no agent will tell of its return. On a "
            f"manager, remove this node's {NAME_PREFIX}* services."
        )
    return steps, notes


def retired_wrapper(facts: Facts, config: Config) -> RetireGateWrapper:
    """Returns the step that replaces the gate with a script that only passes calls on.

    A script must stay, as containers that were made under the gate still call it.
    """
    entry = gate.runtimes(facts.file.settings).get(RUNTIME_NAME)
    registered = entry.get("path") if isinstance(entry, dict) else None
    try:
        wrapper = gate.wrapper(facts.file.settings, config, facts.written.default_runtime)
        next_runtime = wrapper.next_runtime
    except AgentError:  # the default runtime has changed since the gate was on
        next_runtime = (NVIDIA_RUNTIME,)
    path = Path(registered or config.gate.path)
    return RetireGateWrapper(path, next_runtime, keeps_runc=bool(facts.wrapper_keeps_runc))


def plan_gate_removal(
    facts: Facts, config: Config, is_retired: bool
) -> tuple[list[Step], list[str]]:
    """Returns the steps that turn the gate off, and notes for the operator.

    `config` must have the gate off. The plan is a refusal while replicas or counts are advertised.
    """
    engine = facts.snapshot.engine
    live = engine.resources if engine else ()
    if gate.needs_gate(
        (*(facts.snapshot.configured or ()), *live), counted_variables(facts, config)
    ):
        refusal = Refuse(
            "This node advertises replicas or counts of GPUs, which only the gate can serve. "
            "Nothing was changed.",
            "Set gpus.replicas to 1 and advertise.values to uuids, drain the node, and run "
            "`swarm-gpu-agent sync --restart-docker`. Then uninstall.",
        )
        return [refusal], []
    goal, wrapper = target(facts, config), retired_wrapper(facts, config)
    written = sync.after_write(facts, goal)
    changes = [*sync.write_steps(facts, goal), *sync.reload_steps(written, config)]
    # The wrapper script goes first: after that, containers work whatever becomes of the rest.
    steps: list[Step] = [] if is_retired else [wrapper]
    if changes:
        steps += [sync.start_check(written), *changes]
    return steps, [*goal.notes, *_what_remains(written, wrapper)]


def _what_remains(facts: Facts, wrapper: RetireGateWrapper) -> Iterator[str]:
    containers, path = facts.snapshot.containers or (), facts.file.path
    if leased := [c.title for c in containers if c.claim is not None and not c.service]:
        then = "what their image asks for, which for a CUDA image is every GPU"
        yield (
            f"The gate chose the GPUs of {listing(leased)}. From their next start, containers get "
            f"{'a GPU only by --gpus' if wrapper.keeps_runc else then}."
        )
    if gate.default_runtime(facts.file.settings) == RUNTIME_NAME:
        yield f"Have the owner of {path} set default-runtime to nvidia."
    yield (
        f"Containers that were made under the gate need {wrapper.path}, and {RUNTIME_NAME} in "
        f"{path}. Remove those only when no such container is left."
    )
