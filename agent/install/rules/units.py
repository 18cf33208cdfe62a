"""Fits the systemd units to one node, and says whether systemd must reload to learn of them."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from agent.allocation.nodes import Node
from agent.model.phrases import listing
from agent.model.places import UNIT_DIGEST
from agent.model.snapshot import Snapshot
from agent.setup import options
from agent.util.errors import AgentError
from agent.verify.causes import reload_revokes_access

USUAL_COMMAND = "/usr/local/bin/swarm-gpu-agent"

_READ_ONLY = ("/boot", "/efi", "/home", "/root", "/run/user", "/usr")
_WRITABLE = ("/usr/local",)
_HIDDEN = ("/tmp", "/var/tmp")


@dataclass(frozen=True)
class Site:
    """Holds all that the units need to know of a node."""

    command: str
    config_file: str | None = None
    docker_unit: str = "docker.service"
    writes: tuple[str, ...] = ()  # folders, with their links resolved
    reads: tuple[str, ...] = ()


@dataclass(frozen=True)
class Installed:
    """Holds a unit as it is now, on disk and in systemd's memory."""

    text: str | None = None  # None: there is no file
    loaded_digest: str | None = None  # None: systemd does not have it in memory


def render(shipped: str, site: Site) -> str:
    """Returns a shipped unit with this node's paths, and with a digest of its settings."""
    words = [site.command, *(("--config", site.config_file) if site.config_file else ())]
    text = shipped.replace(USUAL_COMMAND, " ".join(map(_quoted, words)))
    text = text.replace("Before=docker.service", f"Before={_quoted(site.docker_unit)}")
    opened = "".join(f" {_quoted(f'-{folder}')}" for folder in closed_folders(site))
    text = re.sub(r"(?m)^ReadWritePaths=.*", lambda line: line[0] + opened, text)
    if any(_is_under(path, _HIDDEN) for path in (*words, *site.reads, *site.writes)):
        text = text.replace("PrivateTmp=yes", "PrivateTmp=no")
    return text.replace("[Service]\n", f"[Service]\nEnvironment={UNIT_DIGEST}={digest(text)}\n")


def closed_folders(site: Site) -> list[str]:
    """Returns the folders that the agent writes in, and the shipped units would make read-only."""
    return sorted(
        {f for f in site.writes if _is_under(f, _READ_ONLY) and not _is_under(f, _WRITABLE)}
    )


def digest(text: str) -> str:
    """Returns a hash of a unit's settings alone, so that a new comment costs no reload."""
    ignored = ("#", f"Environment={UNIT_DIGEST}=")
    settings = [line for line in text.splitlines() if line and not line.startswith(ignored)]
    return hashlib.sha256("\n".join(settings).encode()).hexdigest()[:12]


def was_edited(text: str) -> bool:
    """Tells whether a unit holds settings that `install` did not write."""
    return f"{UNIT_DIGEST}={digest(text)}\n" not in text


def needs_reload(installed: Installed, wanted: str) -> bool:
    """Tells whether systemd needs a daemon-reload to take up the wanted unit.

    systemd reads a unit that is new to it by itself, and any other only at a reload.
    """
    if installed.loaded_digest is None:
        return False
    on_disk = digest(wanted if installed.text is None else installed.text)
    return {installed.loaded_digest, on_disk} != {digest(wanted)}


def reload_risk(
    snapshot: Snapshot, outside_spec: Mapping[str, Sequence[Node] | None]
) -> str | None:
    """Returns what a daemon-reload would put at risk now, or None if it is known to be safe.

    systemd then applies the device rules that it knows, which are those of each container's spec.
    `outside_spec` has the GPU nodes that these leave out, by container id; None is unknown.
    """
    driver, toolkit = _cgroup_driver(snapshot), snapshot.toolkit
    if driver not in (None, "systemd"):
        return None
    if toolkit and toolkit.in_user_namespace and toolkit.no_cgroups:
        return None  # there are no device rules to lose
    if snapshot.containers is None:
        return "may take GPUs from running containers, which Docker did not list"
    in_legacy_mode = reload_revokes_access(snapshot)
    certain, possible = [], []
    for container in snapshot.containers:
        access, outside = container.access, outside_spec.get(container.id)
        if container.state == "stopping" or (access and not access.visible):
            continue
        if access and driver and (outside or in_legacy_mode):
            certain.append(container.title)
        elif outside is None or outside:
            possible.append(container.title)
    risks = (("would", certain), ("may", possible))
    said = [f"{verb} take the GPUs from {listing(titles)}" for verb, titles in risks if titles]
    return ", and ".join(said) or None


def _cgroup_driver(snapshot: Snapshot) -> str | None:
    engine, setup = snapshot.engine, snapshot.dockerd
    if engine and engine.cgroup_driver:
        return engine.cgroup_driver
    if setup is None or setup.unparsable:
        return None
    return options.cgroup_driver(setup) or setup.default_cgroup_driver


def _is_under(path: str, roots: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(root) for root in roots)


def _quoted(word: str) -> str:
    if re.search(r"""["'\\$]""", word) or not word.isprintable():
        raise AgentError(
            f"{word!r} cannot be written in a systemd unit.",
            "Use a path without quotes, backslashes, dollar signs or control characters.",
        )
    word = word.replace("%", "%%")
    return f'"{word}"' if " " in word else word
