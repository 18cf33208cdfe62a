"""Plans `doctor --fix`, which applies the remedies that are safe now."""

from collections.abc import Sequence
from pathlib import Path

from agent.doctor.rules import repair
from agent.host.nvidia import toolkit_config
from agent.model.diagnosis import Remedy
from agent.model.plan import Step
from agent.model.snapshot import Engine
from agent.observe.setup_watch import SetupWatch


def plan_repair(remedies: Sequence[Remedy], setup: SetupWatch, engine: Engine | None) -> list[Step]:
    """Returns the steps that make the automatic edits: daemon.json's, then the toolkit's."""
    steps: list[Step] = []
    if setup.file and setup.launch:
        steps += repair.daemon_json_steps(remedies, setup.file, setup.launch, engine)
    if setup.toolkit and any(remedy.is_automatic for remedy in remedies):
        path = Path(setup.toolkit.config_file)
        steps += repair.toolkit_steps(remedies, path, toolkit_config.read_config(path))
    return steps
