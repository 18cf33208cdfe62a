"""Turns the remedies that are safe now into the file writes of `doctor --fix`."""

import copy
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomlkit

from agent.model.daemon_json import DaemonJson
from agent.model.diagnosis import Edit, Remedy
from agent.model.plan import CheckStart, Step, WriteDaemonJson, WriteToolkitConfig
from agent.model.setup import Launch
from agent.model.snapshot import Engine
from agent.setup import redact
from agent.util.diff import diff
from agent.util.encoding import decode_text
from agent.util.errors import AgentError


def daemon_json_steps(
    remedies: Sequence[Remedy], file: DaemonJson, launch: Launch, engine: Engine | None
) -> Iterator[Step]:
    """Yields dockerd's check of the edited daemon.json and then its write, if anything changes."""
    settings = copy.deepcopy(file.settings)
    for remedy in remedies:
        if remedy.is_automatic and remedy.kind == "edit-daemon-json":
            for edit in remedy.edits:
                edit.apply(settings)
    after = file.with_settings(settings).without(file.settings.keys() - settings.keys())
    if after.raw == file.raw:
        return
    old, new = (json.dumps(redact.gpu_settings(f.settings), indent=2) for f in (file, after))
    lines = diff(old, new, f"{file.path} (its GPU keys)", "fixed")
    yield CheckStart(launch, engine, after, command="doctor --fix")
    yield WriteDaemonJson(file, after, "numbered", "gets doctor's edits", lines)


def toolkit_steps(remedies: Sequence[Remedy], path: Path, raw: bytes) -> Iterator[Step]:
    """Yields the write of the toolkit's edited config.toml, if anything changes.

    It must follow daemon.json's steps, as some edits are safe only once that is written.
    """
    ready = (r for r in remedies if r.is_automatic and r.kind != "edit-daemon-json")
    edits = [edit for remedy in ready for edit in remedy.edits]
    if edits and (after := _edited_toml(raw, edits)) != raw:
        lines = diff(decode_text(raw), decode_text(after), str(path), "fixed")
        yield WriteToolkitConfig(path, raw, after, lines)


def _edited_toml(raw: bytes, edits: Sequence[Edit]) -> bytes:
    """Applies the edits to a TOML file, and keeps its comments, order and line endings."""
    text = decode_text(raw)
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    expected = document.unwrap()
    for edit in edits:
        edit.apply(document)
        edit.apply(expected)
    result = tomlkit.dumps(document)
    if tomlkit.parse(result).unwrap() != expected:
        cause = "config.toml is laid out in a way that cannot be edited safely."
        raise AgentError(cause, "Make the change by hand.")
    return result.replace("\n", "\r\n" if "\r\n" in text else "\n").encode()
