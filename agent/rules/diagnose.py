"""Faults of the node that make every GPU task drift, however often it is replaced."""

import re

from agent.allocation.assignment import variable_for
from agent.allocation.formats import RUNTIME_NAME
from agent.model import Cause, Container, Snapshot
from agent.setup import Toolkit

# Outside legacy mode, these read only NVIDIA_VISIBLE_DEVICES.
_IGNORES_SWARM = re.compile(r"1\.(\d|1[0-7])\..*|1\.18\.[012]\b.*|1\.19\.0[-~]rc\.1")
DRIVER_MISMATCH = Cause(
    "driver-mismatch", "The driver was upgraded under its loaded module. Drain the node and reboot."
)


def gate_is_on(snapshot: Snapshot) -> bool:
    return snapshot.engine is not None and snapshot.engine.default_runtime == RUNTIME_NAME


def next_runtime(container: Container, snapshot: Snapshot) -> str:
    """A task's replacement gets today's default; a restarted container keeps its own."""
    engine = snapshot.engine
    return engine.default_runtime if container.service and engine else container.runtime


def node_cause(container: Container, snapshot: Snapshot) -> Cause | None:
    """The first fault that its replacement would meet; None if none is known."""
    runtime, toolkit = next_runtime(container, snapshot), snapshot.toolkit
    if runtime == "runc":
        return Cause(
            "runtime-not-default",
            "It runs under runc, which gives it no GPU. Run `nvidia-ctk runtime configure "
            "--runtime=docker --set-as-default`, then `systemctl reload docker`.",
        )
    if toolkit is None:
        return None
    if runtime == RUNTIME_NAME:  # which works whatever the toolkit makes of Swarm's variable
        return _denies_devices(toolkit)
    return _denies_devices(toolkit) or _ignores_swarm(toolkit, variable_for(snapshot.kind))


def uses_legacy_hook(toolkit: Toolkit) -> bool:
    release = re.match(r"(\d+)\.(\d+)", toolkit.version or "")
    predates_cdi = release is not None and (int(release[1]), int(release[2])) < (1, 18)
    return toolkit.mode == "legacy" or (toolkit.mode == "auto" and predates_cdi)


def _denies_devices(toolkit: Toolkit) -> Cause | None:
    if not toolkit.accepts_variables:
        return Cause(
            "envvar-refused",
            "The toolkit refuses GPU requests from unprivileged containers. In "
            f"{toolkit.config_file}, set accept-nvidia-visible-devices-envvar-when-unprivileged "
            "= true.",
        )
    if toolkit.no_cgroups and uses_legacy_hook(toolkit):
        return Cause(
            "no-cgroups",
            f"The toolkit grants no access. In {toolkit.config_file}, set no-cgroups = false.",
        )
    return None


def _ignores_swarm(toolkit: Toolkit, variable: str) -> Cause | None:
    setting = f'swarm-resource = "{variable}" at the top of {toolkit.config_file}'
    is_set = variable in toolkit.swarm_resource
    if _IGNORES_SWARM.fullmatch(toolkit.version or "") and not uses_legacy_hook(toolkit):
        return Cause(
            "toolkit-ignores-swarm",
            f"NVIDIA Container Toolkit {toolkit.version} ignores Swarm's assignment. "
            f"Upgrade it to 1.19.0 or later{'' if is_set else f' and set {setting}'}, "
            "or turn on the agent's gate.",
        )
    if not is_set:
        return Cause(
            "swarm-resource-mismatch" if toolkit.swarm_resource else "swarm-resource-unset",
            f"The toolkit does not read Swarm's assignment. Set {setting}.",
        )
    return None
