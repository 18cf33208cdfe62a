"""Edits an OCI spec so that every toolkit version gives the container the claimed GPUs alone."""

from collections.abc import Collection, Sequence
from typing import Any

from agent.allocation import nodes, trial
from agent.allocation.nodes import Node

Spec = dict[str, Any]

_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_REQUEST_MOUNTS = "/var/run/nvidia-container-devices"


def environment(spec: Spec) -> dict[str, str]:
    """Returns the container's environment variables. Where a name repeats, the last wins."""
    entries = (entry.partition("=") for entry in spec.get("process", {}).get("env") or ())
    return {name: value for name, _, value in entries}


def is_trial(spec: Spec) -> bool:
    """Tells whether `doctor --try` has made this container."""
    return bool(spec.get("process", {}).get("args", [])[:1] == [trial.PROGRAM])


def asks_for_gpus(spec: Spec) -> bool:
    """Tells whether the spec asks for GPUs by any means that the toolkit or Docker honours.

    An old CUDA image asks just by being one.
    """
    variables = environment(spec)
    if variables.get(_VISIBLE, "all" if "CUDA_VERSION" in variables else "") not in ("", "void"):
        return True
    return (
        any(map(_is_cdi_request, (spec.get("annotations") or {}).items()))
        or any(map(_is_request_mount, spec.get("mounts") or ()))
        or any(_node(device) is not None for device in spec.get("linux", {}).get("devices") or ())
    )


def grant(
    spec: Spec, devices: Sequence[str], variables: Sequence[str], kept: Collection[Node] | None
) -> None:
    """Edits the spec in place so that it asks for these devices and no others.

    `variables` are Swarm's. `kept` are the GPU device nodes that may stay; None leaves them all.
    """
    # `void`, since `none` means every GPU to toolkit 1.18.0, and so can no variable at all.
    value = ",".join(devices) or "void"
    # The toolkit joins Swarm's variables, and takes a repeated UUID for none. So several must go.
    settings = (*variables, _VISIBLE) if len(variables) == 1 else (_VISIBLE,)
    unset(spec, (*variables, _VISIBLE))
    spec["process"]["env"] += [f"{name}={value}" for name in settings]
    # To the toolkit, these two outrank the variables.
    if annotations := spec.get("annotations"):
        spec["annotations"] = dict(
            item for item in annotations.items() if not _is_cdi_request(item)
        )
    if mounts := spec.get("mounts"):
        spec["mounts"] = [mount for mount in mounts if not _is_request_mount(mount)]
    if kept is not None:
        _remove_other_nodes(spec.get("linux", {}), kept)


def unset(spec: Spec, names: Collection[str]) -> None:
    """Takes these variables out of the container's environment."""
    entries = spec["process"].get("env") or ()
    spec["process"]["env"] = [entry for entry in entries if entry.partition("=")[0] not in names]


def _remove_other_nodes(linux: dict[str, Any], kept: Collection[Node]) -> None:
    """Removes the GPU device nodes that are not kept, and the cgroup rules that allow them.

    Docker adds nodes by itself for --device, --privileged and, from 29.2, --gpus.
    """
    owners = [owner for owner in (linux, linux.get("resources", {})) if owner.get("devices")]
    listed = (device for owner in owners for device in owner["devices"])
    # By number, as the cgroup's rule for a node does not have its path.
    foreign = {_numbers(device) for device in listed if _node(device) not in (None, *kept)}
    for owner in owners:
        owner["devices"] = [
            device
            for device in owner["devices"]
            if _numbers(device) not in foreign or not device.get("allow", True)
        ]


def _is_cdi_request(annotation: tuple[str, str]) -> bool:
    return annotation[0].startswith("cdi.k8s.io/") and "nvidia.com/gpu=" in annotation[1]


def _is_request_mount(mount: dict[str, Any]) -> bool:
    return str(mount.get("destination")).startswith(_REQUEST_MOUNTS + "/")


def _numbers(device: dict[str, Any]) -> tuple[object, ...]:
    return device.get("type"), device.get("major"), device.get("minor")


def _node(device: dict[str, Any]) -> Node | None:
    """Returns the GPU node of a device or a cgroup's rule, or None if it is not known to be one."""
    minor: int = device.get("minor", -1)
    if device.get("major") == nodes.NVIDIA_MAJOR:
        return minor if minor in nodes.GPU_MINORS else None
    named = (nodes.DXG, nodes.cap(minor)) if minor in nodes.MIG_CAP_MINORS else (nodes.DXG,)
    return next((node for node in named if device.get("path") == nodes.path(node)), None)
