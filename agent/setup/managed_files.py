"""Rewords the steps for a file that is not the agent's to edit, so that they work there."""

from dataclasses import replace

from agent.model.diagnosis import Remedy
from agent.model.setup import DockerdSetup, Toolkit, how_to_edit


def as_it_works_here(
    remedy: Remedy, setup: DockerdSetup | None, toolkit: Toolkit | None, may_write: bool
) -> Remedy:
    """Fits a remedy to what manages its file, such as a snap or NixOS.

    An edit that the agent may not make becomes a step by hand. `may_write` is whether the config
    lets it write daemon.json.
    """
    if remedy.kind == "edit-daemon-json":
        if setup is not None and setup.managed_by:
            return _by_hand(remedy, how_to_edit(setup.file, setup.managed_by))
        return remedy if may_write else _by_hand(remedy, "Do that in the tool that owns the file.")
    if toolkit is None or toolkit.managed_by is None:
        return remedy
    if remedy.edits:
        return _by_hand(remedy, how_to_edit(toolkit.config_file, toolkit.managed_by))
    if remedy.kind == "upgrade-toolkit" and toolkit.managed_by == "snap":
        text = "Drain the node, then run `snap refresh docker`, for a toolkit of 1.19.0 or later."
        return replace(remedy, text=text, otherwise="")
    return remedy


def _by_hand(remedy: Remedy, how: str) -> Remedy:
    return replace(remedy, text=f"{remedy.text} {how}", by_hand=True)
