"""Tells whether dockerd would start with a given daemon.json, by our rules and by asking it."""

from agent.host.machine import Dockerd
from agent.model.daemon_json import DaemonJson
from agent.model.setup import Launch
from agent.model.snapshot import Engine
from agent.setup import blockers, redact


def obstacles_to_start(
    dockerd: Dockerd, launch: Launch, file: DaemonJson, engine: Engine | None
) -> list[str]:
    """Returns why dockerd would not start, each as a cause and its fix. Empty means it would."""
    data_root = file.settings.get("data-root") or launch.flags.get("data-root", ("",))[-1]
    if engine is not None:
        in_swarm = engine.in_swarm
    else:
        in_swarm = dockerd.joined_swarm(str(data_root or "/var/lib/docker"))
    known_flags = dockerd.known_flags(launch)
    causes = blockers.blockers(file.settings, launch, in_swarm=in_swarm, known_flags=known_flags)
    release = blockers.release_of(known_flags)
    if not causes and (words := objection(dockerd, launch, file, release)):
        causes = [f"It says: {redact.without_values(words, file.settings, launch.flags)}."]
    return causes


def objection(
    dockerd: Dockerd, launch: Launch, file: DaemonJson, release: int | None
) -> str | None:
    """Returns what dockerd has against the file, if anything.

    dockerd is shown only the file's text, so this adds what the text does not show.
    """
    if not file.path.exists() and not file.raw:
        if "config-file" in launch.flags:
            return "the file that --config-file names does not exist"
        return dockerd.objection(launch, "{}")
    if release is not None and release < 23:
        if file.has_byte_order_mark:
            return "it begins with a byte order mark; save it as plain UTF-8"
        if not file.text.strip():
            return "it is empty, and this Docker needs at least {}"
    return dockerd.objection(launch, file.text)
