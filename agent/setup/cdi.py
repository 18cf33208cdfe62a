"""Checks that the CDI specs name the devices that Swarm hands out, and says how to renew one.

In cdi mode the toolkit gives out only what a spec names, and many specs name GPUs by index.
"""

from collections.abc import Iterable, Iterator

from agent.model.diagnosis import Fault, Remedy
from agent.model.phrases import listing
from agent.model.places import FileLocation
from agent.model.setup import Toolkit

STALE = "cdi-spec-stale"  # a cause of `trial-failed`
_LOSES_INDEXES = "Containers that ask for a GPU by its index must then use its UUID."


def unnamed(toolkit: Toolkit, devices: Iterable[str]) -> list[str]:
    """Returns those of the devices that the toolkit is known not to find in a CDI spec."""
    if toolkit.cdi is None or toolkit.cdi.names is None:
        return []
    return [device for device in dict.fromkeys(devices) if device not in toolkit.cdi.names]


def faults(toolkit: Toolkit, devices: Iterable[str]) -> Iterator[Fault]:
    """Yields `cdi-name-missing` if any of the devices is in no CDI spec."""
    if toolkit.cdi is not None and (missing := unnamed(toolkit, devices)):
        yield Fault(
            "cdi-name-missing",
            f"The toolkit runs in cdi mode, and no CDI spec names {listing(missing, most=3)}.",
            "Once the toolkit reads Swarm's assignment, a task that gets it fails to start: "
            '"unresolvable CDI devices".',
            (FileLocation(toolkit.cdi.file),),
            (_generate(toolkit, toolkit.cdi.file),),
        )


def regenerate(toolkit: Toolkit, file: str) -> Remedy:
    """Returns the step that brings a spec up to date with the driver's files and device numbers."""
    if toolkit.managed_by == "snap":
        return Remedy("generate-cdi-spec", "Run `snap restart docker.nvidia-container-toolkit`.")
    if toolkit.managed_by == "nixos":
        command = "systemctl restart nvidia-container-toolkit-cdi-generator"
        text = f"Drain the node, as dockerd restarts with it, and run `{command}`."
        return Remedy("generate-cdi-spec", text)
    return _generate(toolkit, file)


def _generate(toolkit: Toolkit, file: str) -> Remedy:
    if toolkit.managed_by == "snap":
        command = "snap set docker nvidia-support.cdi.device-name-strategy=uuid"
        return Remedy("generate-cdi-spec", f"Run `{command}`. {_LOSES_INDEXES}")
    if toolkit.managed_by == "nixos":  # where docker.service depends on the spec's generator
        option = 'hardware.nvidia-container-toolkit.device-name-strategy = "uuid"'
        return Remedy("generate-cdi-spec", f"Set `{option}`. {_LOSES_INDEXES}", needs="restart")
    names = "--device-name-strategy=index --device-name-strategy=uuid"
    return Remedy("generate-cdi-spec", f"Run `nvidia-ctk cdi generate {names} --output={file}`.")
