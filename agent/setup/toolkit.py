"""Checks that the NVIDIA Container Toolkit gives each task the GPUs that Swarm assigned to it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.allocation.assignment import VARIABLE_PREFIX
from agent.model.diagnosis import Edit, Fault, Remedy
from agent.model.phrases import TURN_ON_THE_GATE, listing
from agent.model.places import FileLocation
from agent.model.setup import (
    ACCEPT_VARIABLES,
    MODE,
    NO_CGROUPS,
    SWARM_RESOURCE,
    Toolkit,
    Unparsable,
)
from agent.model.snapshot import Snapshot
from agent.setup.options import spelt

# Outside legacy mode, these read only NVIDIA_VISIBLE_DEVICES.
_IGNORES_SWARM = re.compile(r"1\.(\d|1[0-7])\..*|1\.18\.[012]\b.*|1\.19\.0[-~]rc\.1")
_INTEGRATED_GPU = re.compile(r"\(nvgpu\)|NVIDIA Thor")
_EVERY_GPU = "A task from a CUDA image gets every GPU, so replicas pile up on the first."


def in_force(snapshot: Snapshot) -> Toolkit | None:
    """Returns the node's toolkit, with the mode that `auto` means on Tegra; or None if unknown."""
    toolkit, names = snapshot.toolkit, [gpu.name for gpu in snapshot.gpus]
    if toolkit is None or toolkit.lost_at:
        return None
    # The toolkit goes by the GPUs' names, and by the board's files only where there is no NVML.
    is_tegra = all(map(_INTEGRATED_GPU.search, names)) if names else toolkit.on_tegra
    return replace(toolkit, mode="csv") if is_tegra and toolkit.mode == "auto" else toolkit


def faults(
    toolkit: Toolkit, variables: Sequence[str], upcoming: Sequence[str] = (), wait: str = ""
) -> Iterator[Fault]:
    """Yields the faults of the toolkit's version and settings that break Swarm's assignment.

    `variables` are those that Swarm sets, and `upcoming` those it will once dockerd is mended.
    `wait` says why honouring them now would break tasks.
    """
    if bad := rejected_setting(toolkit):
        text = f"Correct {bad.place}, then run doctor again, as it cannot see past this."
        message, effect = (
            f"The toolkit rejects its file: {bad.problem}.",
            "No container can start under it.",
        )
        yield Fault("invalid-toml", message, effect, (bad.place,), (Remedy("repair-file", text),))
        return
    too_early = wait
    if ignores_swarm(toolkit) and not wait:
        too_early = "Not before the toolkit reads Swarm's assignment: tasks would get every GPU."
    yield from _denies_devices(toolkit, too_early)
    if ignores_swarm(toolkit):
        text = f"Upgrade the toolkit to 1.19.0 or later, or {TURN_ON_THE_GATE}."
        otherwise = (
            'mode = "legacy" works too, but under the systemd cgroup driver any '
            "`systemctl daemon-reload` then takes the GPUs from running jobs."
        )
        if toolkit.mode_fixed_by:
            otherwise = ""
        yield Fault(
            "toolkit-ignores-swarm",
            f"NVIDIA Container Toolkit {toolkit.version} ignores Swarm's assignment.",
            _EVERY_GPU,
            (_place(toolkit, *MODE),),
            (Remedy("upgrade-toolkit", text, wait=wait, otherwise=otherwise),),
        )
    remedies = (
        (name_variables(toolkit, upcoming or variables, wait),) if upcoming or variables else ()
    )
    yield from _swarm_resource(toolkit, variables, remedies)


def rejected_setting(toolkit: Toolkit) -> Unparsable | None:
    """Returns why the toolkit rejects its config, be it the syntax or the mode; or None."""
    modes = ["auto", "legacy", "cdi", "csv"]
    if not _is_before_1_18(toolkit):
        modes.append("jit-cdi")
    if toolkit.mode in modes:
        return toolkit.unparsable
    problem = f"its mode is {toolkit.mode!r}, and this version has {listing(modes)}"
    return Unparsable(_place(toolkit, *MODE), problem)


def uses_legacy_hook(toolkit: Toolkit) -> bool | None:
    """Tells whether the toolkit runs in legacy mode, which is what `auto` means before 1.18.

    Returns None if that depends on a version which is unknown.
    """
    return _is_before_1_18(toolkit) if toolkit.mode == "auto" else toolkit.mode == "legacy"


def ignores_swarm(toolkit: Toolkit) -> bool:
    """Tells whether the toolkit, in its version and mode, ignores Swarm's assignment.

    In csv mode, which is for a board with one GPU, there is no assignment to get wrong.
    """
    return _needs_legacy_mode(toolkit) and toolkit.mode != "csv" and not uses_legacy_hook(toolkit)


def reload_hazard(toolkit: Toolkit, gated: bool) -> Fault:
    """Returns the warning for a node in legacy mode with the systemd cgroup driver."""
    cdi_works = bool(toolkit.version) and not _needs_legacy_mode(toolkit)
    cdi_works |= gated and (toolkit.version or "").startswith("1.18.")
    remedies = []
    if not cdi_works:
        text = "Drain the node, then upgrade the toolkit to 1.19.0 or later."
        otherwise = (
            'Or set "exec-opts": ["native.cgroupdriver=cgroupfs"] in daemon.json, which does need '
            "a dockerd restart."
        )
        remedies.append(Remedy("upgrade-toolkit", text, otherwise=otherwise))
    if toolkit.mode == "legacy":
        wait = "" if cdi_works else "Not before the upgrade: 1.18 would then ignore Swarm."
        remedies.append(_leave_legacy_mode(toolkit, wait))
    return Fault(
        "reload-revokes-access",
        "The toolkit runs in legacy mode, and dockerd uses the systemd cgroup driver.",
        "Any `systemctl daemon-reload`, as package upgrades run it, takes the GPUs from running "
        'containers: "Failed to initialize NVML: Unknown Error".',
        (_place(toolkit, *MODE),),
        tuple(remedies),
        "warning",
    )


def name_variables(toolkit: Toolkit, variables: Sequence[str], wait: str) -> Remedy:
    """Returns the remedy that sets `swarm-resource` to these variables, at the top level."""
    value = ",".join(variables)
    text = f'Set {SWARM_RESOURCE} = "{value}" at the top of {toolkit.config_file}'
    strays = [Edit((*table.split("."), SWARM_RESOURCE)) for table in toolkit.misplaced]
    text += ", above the first [table], and remove the other." if strays else "."
    return Remedy("edit-toolkit", text, (*strays, Edit((SWARM_RESOURCE,), value)), wait=wait)


def _leave_legacy_mode(toolkit: Toolkit, wait: str) -> Remedy:
    if not toolkit.mode_fixed_by:
        return _setting(toolkit, MODE, "auto", wait)
    program = toolkit.mode_fixed_by.removesuffix(".real")
    text = (
        f"{program} is always in legacy mode. Have dockerd's runtime run "
        f"{program.removesuffix('.legacy')} in its place, then run `systemctl reload docker`."
    )
    return Remedy("grant-access", text, wait=wait)


def _is_before_1_18(toolkit: Toolkit) -> bool | None:
    release = re.match(r"(\d{1,4})\.(\d{1,4})", toolkit.version or "")
    return None if release is None else (int(release[1]), int(release[2])) < (1, 18)


def _needs_legacy_mode(toolkit: Toolkit) -> bool:
    return _IGNORES_SWARM.fullmatch(toolkit.version or "") is not None


def _denies_devices(toolkit: Toolkit, wait: str) -> Iterator[Fault]:
    if not toolkit.accepts_variables:
        remedy = _setting(toolkit, (ACCEPT_VARIABLES,), True, wait)
        price = "Any container can then ask for GPUs by a variable, as by default."
        # Beside mounts, it is the hardening that Kubernetes nodes choose on purpose.
        remedy = replace(remedy, text=f"{remedy.text} {price}", by_hand=toolkit.accepts_mounts)
        yield Fault(
            "envvar-refused",
            "The toolkit refuses GPU requests from unprivileged containers.",
            "Tasks start with their UUID in the environment, but with no GPU.",
            (_place(toolkit, ACCEPT_VARIABLES),),
            (remedy,),
        )
    # In a user namespace the hook may not edit cgroups, so no GPU container starts without it.
    if toolkit.no_cgroups and uses_legacy_hook(toolkit) and not toolkit.in_user_namespace:
        remedy = _setting(toolkit, NO_CGROUPS, False, wait)
        price = "Rootless containers on this node will then need the toolkit's CDI mode."
        yield Fault(
            "no-cgroups",
            "no-cgroups is on, a setting for rootless Docker, so the toolkit grants no access.",
            'Tasks see their GPU but cannot open it: "Failed to initialize NVML: Unknown Error".',
            (_place(toolkit, *NO_CGROUPS),),
            (replace(remedy, text=f"{remedy.text} {price}"),),
        )


def _swarm_resource(
    toolkit: Toolkit, variables: Sequence[str], remedies: tuple[Remedy, ...]
) -> Iterator[Fault]:
    named, place = toolkit.swarm_resource, _place(toolkit, SWARM_RESOURCE)
    if not named and toolkit.misplaced:
        table, named = next(iter(toolkit.misplaced.items()))
        place = _place(toolkit, table, SWARM_RESOURCE)
        message = f"{SWARM_RESOURCE} is under [{table}], where the toolkit ignores it."
        yield Fault("swarm-resource-misplaced", message, _EVERY_GPU, (place,), remedies)
    elif not named:
        message = f"{SWARM_RESOURCE} is not set, so the toolkit does not read Swarm's assignment."
        yield Fault("swarm-resource-unset", message, _EVERY_GPU, (place,), remedies)
        return
    unread = [variable for variable in variables if variable not in named]
    if not variables and not any(_could_be_swarms(name) for name in named):
        unread = [f"{VARIABLE_PREFIX} and the kind in upper case"]
    if unread:
        message = f"{SWARM_RESOURCE} names {listing(named)}, but Swarm sets {listing(unread)}."
        yield Fault("swarm-resource-mismatch", message, _EVERY_GPU, (place,), remedies)


def _could_be_swarms(name: str) -> bool:
    return name.startswith(VARIABLE_PREFIX) and name == name.upper()


def _setting(toolkit: Toolkit, path: tuple[str, ...], value: str | bool, wait: str) -> Remedy:
    text = f"Set {path[-1]} = {spelt(value)} in {toolkit.config_file}."
    return Remedy("grant-access", text, (Edit(path, value),), wait=wait)


def _place(toolkit: Toolkit, *path: str) -> FileLocation:
    if path == MODE and toolkit.mode_fixed_by:
        return FileLocation(toolkit.mode_fixed_by)
    return FileLocation(toolkit.config_file, toolkit.lines.get(".".join(path)))
