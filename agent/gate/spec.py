"""Edits an OCI spec so that every toolkit version gives the container the claimed GPUs alone."""

from collections.abc import Collection, Sequence
from typing import Any

from agent.allocation.formats import Claim

Spec = dict[str, Any]

_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_REQUEST_MOUNTS = "/var/run/nvidia-container-devices"
_NVIDIA_MAJOR = 195
_GPU_MINORS = range(248)


def environment(spec: Spec) -> dict[str, str]:
    """Where a name repeats, the last wins."""
    entries = (entry.partition("=") for entry in spec.get("process", {}).get("env") or ())
    return {name: value for name, _, value in entries}


def asks_for_gpus(spec: Spec) -> bool:
    """By any means that the toolkit or Docker honours. An old CUDA image asks just by being one."""
    variables = environment(spec)
    if variables.get(_VISIBLE, "all" if "CUDA_VERSION" in variables else "") not in ("", "void"):
        return True
    return (
        any(map(_is_cdi_request, (spec.get("annotations") or {}).items()))
        or any(map(_is_request_mount, spec.get("mounts") or ()))
        or any(_is_foreign(device, ()) for device in spec.get("linux", {}).get("devices") or ())
    )


def grant(
    spec: Spec, claim: Claim, variables: Sequence[str], minors: Collection[int] | None
) -> None:
    """`variables` are Swarm's. `minors` are those of the claimed GPUs, None if unknown."""
    # `void`, since `none` means every GPU to toolkit 1.18.0, and so can no variable at all.
    value = "all" if claim.kind == "monitor" else ",".join(claim.gpus) or "void"
    settings = dict.fromkeys((*variables, _VISIBLE), value)
    process = spec["process"]
    process["env"] = [
        *(entry for entry in process.get("env") or () if entry.partition("=")[0] not in settings),
        *(f"{name}={text}" for name, text in settings.items()),
    ]
    # To the toolkit, these two outrank the variables.
    if annotations := spec.get("annotations"):
        spec["annotations"] = dict(
            item for item in annotations.items() if not _is_cdi_request(item)
        )
    if mounts := spec.get("mounts"):
        spec["mounts"] = [mount for mount in mounts if not _is_request_mount(mount)]
    # Docker adds nodes by itself for --device, --privileged and, from 29.2, --gpus.
    linux = spec.get("linux", {})
    for owner in (linux, linux.get("resources", {})):
        if minors is not None and claim.kind != "monitor" and owner.get("devices"):
            owner["devices"] = [d for d in owner["devices"] if not _is_foreign(d, minors)]


def _is_cdi_request(annotation: tuple[str, str]) -> bool:
    return annotation[0].startswith("cdi.k8s.io/") and "nvidia.com/gpu=" in annotation[1]


def _is_request_mount(mount: dict[str, Any]) -> bool:
    return str(mount.get("destination")).startswith(_REQUEST_MOUNTS + "/")


def _is_foreign(device: dict[str, Any], minors: Collection[int]) -> bool:
    """For a device node, or a cgroup rule that allows one."""
    is_gpu = device.get("major") == _NVIDIA_MAJOR and device.get("minor") in _GPU_MINORS
    return is_gpu and device.get("allow", True) and device["minor"] not in minors
