"""Faults of the node that make every GPU task drift, however often it is replaced."""

import re

from agent.allocation.assignment import variable_for
from agent.model import Cause, Snapshot, Toolkit

# Outside legacy mode, these read only NVIDIA_VISIBLE_DEVICES.
_IGNORES_SWARM = re.compile(r"1\.(\d|1[0-7])\..*|1\.18\.[012]\b.*|1\.19\.0[-~]rc\.1")
DRIVER_MISMATCH = Cause(
    "driver-mismatch", "The driver was upgraded under its loaded module. Drain the node and reboot."
)


def node_cause(snapshot: Snapshot) -> Cause | None:
    """The first fault to mend; None if there is none, or the evidence is missing."""
    if snapshot.engine is not None and snapshot.engine.default_runtime == "runc":
        return Cause(
            "runtime-not-default",
            "Docker's default runtime is runc, which gives tasks no GPU. Run `nvidia-ctk runtime "
            "configure --runtime=docker --set-as-default`, then `systemctl reload docker`.",
        )
    toolkit = snapshot.toolkit
    if toolkit is None:
        return None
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
            f"Upgrade it to 1.19.0 or later{'' if is_set else f', and set {setting}'}.",
        )
    if not is_set:
        return Cause(
            "swarm-resource-mismatch" if toolkit.swarm_resource else "swarm-resource-unset",
            f"The toolkit does not read Swarm's assignment. Set {setting}.",
        )
    return None
