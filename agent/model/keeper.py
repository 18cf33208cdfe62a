"""What keeps the agent from replacing a file: a package manager that owns it, or the kernel."""

from pathlib import PurePath
from typing import Literal

Keeper = Literal["snap", "nixos", "immutable", "immutable-folder", "bind-mount"]

WHAT_IT_IS: dict[Keeper, str] = {
    "snap": "a file of the snap",
    "nixos": "a file that NixOS builds",
    "immutable": "an immutable file",
    "immutable-folder": "a file in an immutable folder",
    "bind-mount": "a bind-mounted file",
}
_SNAP_OVERRIDE = 'snap set docker nvidia-support.runtime.config-override="$(cat COPY)"'
_NIXOS_CONFIG = 'environment.etc."nvidia-container-runtime/config.toml".text'


def how_to_edit(file: str, keeper: Keeper) -> str:
    """Why the agent leaves the file alone, and how a person can change it."""
    return f"{PurePath(file).name} is {WHAT_IT_IS[keeper]}: {_way(PurePath(file), keeper)}."


def _way(file: PurePath, keeper: Keeper) -> str:
    is_toolkits = file.suffix == ".toml"
    match keeper:
        case "snap" if is_toolkits:
            return f"edit a copy, then run `{_SNAP_OVERRIDE}`"
        case "snap":
            return "edit it by hand"
        case "nixos" if is_toolkits:
            return (
                f"set `{_NIXOS_CONFIG}` to the edited text with `lib.mkForce`, "
                "then run `nixos-rebuild switch`"
            )
        case "nixos":
            return "make the change in `virtualisation.docker.daemon.settings`"
        case "bind-mount":
            return f"it cannot be replaced, so edit it in place, or its source (`findmnt {file}`)"
        case "immutable-folder":
            return f"first run `chattr -ia {file.parent}`"
        case "immutable":
            return f"first run `chattr -ia {file}`"
