"""Reports what Docker rejects in a service, apart from its requests for GPUs."""

import re
from collections.abc import Iterator, Sequence

from agent.cluster.rules import fit
from agent.stack.records import StackFinding, StackService, Value
from agent.stack.rules.overlay import appended, last_set, mounts_of, replicas_of
from agent.stack.rules.rejection import rejection

# Looser than Docker's own: it catches the blanks that unset variables leave, and capitals.
_IMAGE = re.compile(r"([\w.:\[\]-]+/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@\w+:\w+)?")
_CONSTRAINT_KEY = re.compile(r"[a-z_][\w.-]+", re.IGNORECASE | re.ASCII)
_CONSTRAINT_VALUE = re.compile(r"[\w\s:.*()?+\[\]\\^$|/-]+", re.ASCII)
_RESTARTS = ("", "no", "always", "unless-stopped", "on-failure")
_VOLUME_NAME = re.compile(r"(\w[\w.-]+):")


def why_undeployable(service: StackService, roots: Sequence[Value]) -> Iterator[StackFinding]:
    """Reports a bad name, image, replica count, restart policy, constraint or reference.

    `roots` are all the files, since any of them may define a network, volume, secret or config.
    """
    at = ("services", service.name)
    if not re.fullmatch(r"[\w.-]+", service.name, re.ASCII):
        fix = "Use letters, digits, _ and -."
        yield rejection(at, service.line, "is no name for a service", fix)
    if not _IMAGE.fullmatch(service.image.text):
        line = service.image.line if service.image.exists else service.line
        fix = "Name one in lower case, and export any variable in it. A stack builds nothing."
        yield rejection((*at, "image"), line, "is missing, or no name of an image", fix)
    replicas = (*at, "deploy", "replicas")
    if service.is_global and service.replicas.exists:
        yield rejection(replicas, service.replicas.line, "is set in a global mode", "Remove one.")
    if replicas_of(service) < 0:
        yield rejection(replicas, service.replicas.line, "is negative", "Write 0 or more.")
    restart = last_set(service.layers, "restart")
    has_policy = any(layer.at("deploy", "restart_policy").exists for layer in service.layers)
    if restart.text.partition(":")[0] not in _RESTARTS and not has_policy:
        fix = "Remove it, and set `deploy.restart_policy`."
        yield rejection((*at, "restart"), restart.line, "is no restart policy", fix)
    for each in service.constraints:
        if not is_constraint(each.text):
            yield rejection(
                (*at, "deploy", "placement", "constraints"),
                each.line,
                "has an item that Swarm cannot read",
                "Write KEY == VALUE or KEY != VALUE, with no quotes inside, and export any "
                "variable in it.",
            )
    for section, name, use in _references(service):
        if not any(root.at(section, name).exists for root in roots):
            fix = f"Define it under `{section}:` at the left margin."
            yield rejection((*at, section), use.line, "names one that no file defines", fix)


def is_constraint(text: str) -> bool:
    """Tells whether Swarm can read the text as a placement constraint."""
    key, _, value = fit.parse(text)
    return bool(_CONSTRAINT_KEY.fullmatch(key) and _CONSTRAINT_VALUE.fullmatch(value))


def _references(service: StackService) -> Iterator[tuple[str, str, Value]]:
    """Yields each network, secret, config and named volume that the service uses.

    Each comes as the section that must define it, its name, and the value that uses it.
    """
    for layer in service.layers:
        networks = layer.at("networks")
        for name, use in (*networks.entries.items(), *((n.text, n) for n in networks.items)):
            if name != "default":
                yield "networks", name, use
    for section in ("secrets", "configs"):
        for use in appended(service.layers, section):
            yield section, use.text or use.at("source").text, use
    for use in mounts_of(service).values():
        if named := _VOLUME_NAME.match(use.text):
            yield "volumes", named[1], use
        elif use.at("type").text == "volume" and use.at("source").text:
            yield "volumes", use.at("source").text, use
