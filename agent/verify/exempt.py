"""Decides which containers and processes are left out of verification."""

from fnmatch import fnmatchcase

from agent.config.schema import Verify
from agent.model.snapshot import Container

# These sit on every GPU by design. They are exempt only where nothing was assigned.
_HOUSEKEEPING_PROCESSES = (
    *("X", "Xorg", "Xorg.bin", "Xwayland", "gnome-shell", "kwin_*", "sddm-greeter*"),
    *("weston", "sway", "nv-hostengine", "dcgm-exporter"),
)
# Wherever it runs, it only computes for its clients, which NVML lists by themselves.
_MPS_SERVER = "nvidia-cuda-mps-server"
_HOUSEKEEPING_IMAGES = ("*dcgm-exporter", "*/dcgm")
_KERNEL_NAME_LENGTH = 15


def is_exempt_container(container: Container, verify: Verify, *, has_assignment: bool) -> bool:
    """Tells whether `verify.exempt` covers a container, or it is DCGM with no GPU assigned."""
    if not has_assignment and any(_is_image(container.image, p) for p in _HOUSEKEEPING_IMAGES):
        return True
    return any(
        (rule.service and container.service and fnmatchcase(container.service, rule.service))
        or (rule.image and _is_image(container.image, rule.image))
        or (rule.label and matching_labels(container, rule.label))
        for rule in verify.exempt
    )


def is_exempt_process(name: str, verify: Verify, *, has_assignment: bool) -> bool:
    """Tells whether a process is exempt by its name, which the kernel may have cut short.

    Besides those in `verify.exempt`, the MPS server always is. Display servers and DCGM are where
    nothing was assigned.
    """
    patterns = [_MPS_SERVER, *(rule.process for rule in verify.exempt if rule.process)]
    if not has_assignment:
        patterns += _HOUSEKEEPING_PROCESSES
    may_be_cut = len(name) == _KERNEL_NAME_LENGTH
    return any(fnmatchcase(name, p) or (may_be_cut and p.startswith(name)) for p in patterns)


def matching_labels(container: Container, pattern: str) -> dict[str, str]:
    """Returns the container's labels that match a glob, which is `key` or `key=value`."""
    return {
        key: value
        for key, value in container.labels.items()
        if fnmatchcase(f"{key}={value}" if "=" in pattern else key, pattern)
    }


def _is_image(image: str, pattern: str) -> bool:
    """Matches an image with or without its tag, and without the digest that Swarm appends."""
    tagged = image.partition("@")[0]
    folder, slash, name = tagged.rpartition("/")
    untagged = folder + slash + name.partition(":")[0]
    return any(fnmatchcase(form, pattern) for form in (image, tagged, untagged))
