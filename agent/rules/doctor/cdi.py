"""In cdi mode the toolkit gives out only what a spec names, and many specs name GPUs by index."""

from collections.abc import Iterable, Iterator

from agent.model.diagnosis import Fault, Remedy
from agent.model.setup import Place, Toolkit
from agent.phrases import listing

_LOSES_INDEXES = "Containers that ask for a GPU by its index must then use its UUID."


def unnamed(toolkit: Toolkit, devices: Iterable[str]) -> list[str]:
    """Those of the devices that the toolkit is known not to find."""
    if toolkit.cdi is None or toolkit.cdi.names is None:
        return []
    return [device for device in dict.fromkeys(devices) if device not in toolkit.cdi.names]


def faults(toolkit: Toolkit, devices: Iterable[str]) -> Iterator[Fault]:
    if toolkit.cdi is not None and (missing := unnamed(toolkit, devices)):
        yield Fault(
            "cdi-name-missing",
            f"The toolkit runs in cdi mode, and no CDI spec names {listing(missing, most=3)}.",
            "Once the toolkit reads Swarm's assignment, a task that gets it fails to start: "
            '"unresolvable CDI devices".',
            (Place(toolkit.cdi.file),),
            (Remedy("generate-cdi-spec", _how_to_generate(toolkit, toolkit.cdi.file)),),
        )


def _how_to_generate(toolkit: Toolkit, file: str) -> str:
    if toolkit.keeper == "snap":
        return (
            f"Run `snap set docker nvidia-support.cdi.device-name-strategy=uuid`. {_LOSES_INDEXES}"
        )
    if toolkit.keeper == "nixos":
        return (
            'Set `hardware.nvidia-container-toolkit.device-name-strategy = "uuid"`. Drain the '
            f"node, as that restarts dockerd, and run `nixos-rebuild switch`. {_LOSES_INDEXES}"
        )
    names = "--device-name-strategy=index --device-name-strategy=uuid"
    return f"Run `nvidia-ctk cdi generate {names} --output={file}`."
