"""Edits a config's text for `install --watch-only`, and keeps its comments and layout."""

import re

import yaml

from agent.config.reader import parse_config
from agent.util.errors import ConfigError


def as_watcher(text: str, file: str) -> str:
    """Turns off the gate, withholding and the cluster's port, unless the config names that key.

    The port stays open where there is a token or withholding, which need it. Raises ConfigError if
    the config asks for the gate.
    """
    config = parse_config(text, file)
    cluster = config.cluster
    withholds = "withhold" in cluster.named and cluster.withhold
    keys = [("gate", "enabled"), ("cluster", "withhold")]
    if cluster.token_file is None and not withholds:
        keys.append(("cluster", "listen"))
    edited = text.replace("\r\n", "\n")
    for section, key in keys:
        if key not in getattr(config, section).named:
            edited = _turned_off(edited, section, key)
    try:
        is_watcher = parse_config(edited, file).gate.enabled is False
    except ConfigError:
        is_watcher = False
    if not is_watcher:
        raise ConfigError(
            f"--watch-only cannot turn the gate off in {file}.",
            "Set gate.enabled to false there, and remove any key that needs the gate.",
        )
    return edited.replace("\n", "\r\n") if "\r\n" in text else edited


def _turned_off(text: str, section: str, key: str) -> str:
    root = yaml.compose(text)
    if isinstance(root, yaml.MappingNode):
        for name, value in root.value:
            if name.value == section and isinstance(value, yaml.MappingNode):
                return _inserted(text, value, key, "false")
        if root.flow_style:
            return _inserted(text, root, section, f'{{"{key}": false}}')
    if empty := re.search(rf"^{section}: *(#.*)?\n", text, re.MULTILINE):
        return f"{text[: empty.end()]}  {key}: false\n{text[empty.end() :]}"
    return f"{text.rstrip()}\n{section}:\n  {key}: false\n".lstrip("\n")


def _inserted(text: str, mapping: yaml.MappingNode, key: str, value: str) -> str:
    """Puts an entry first in a mapping, in that mapping's style."""
    if mapping.flow_style:
        at = text.index("{", mapping.start_mark.index) + 1
        entry = f'"{key}": {value}{", " if mapping.value else ""}'
    else:
        first = mapping.value[0][0].start_mark
        at, entry = first.index, f"{key}: {value}\n{' ' * first.column}"
    return text[:at] + entry + text[at:]
