"""Why dockerd would not start with a given daemon.json: what `dockerd --validate` misses."""

from collections.abc import Iterator, Mapping
from typing import Any

from agent.allocation.assignment import is_count
from agent.model import Launch
from agent.rules import advertise

_KEY_FOR_FLAG = (
    {"add-runtime": "runtimes"}
    | {
        flag: f"{flag}s"
        for flag in (
            *("authorization-plugin", "cdi-spec-dir", "cluster-store-opt", "default-address-pool"),
            *("default-network-opt", "default-ulimit", "dns-opt", "exec-opt", "feature", "host"),
            *("host-gateway-ip", "label", "log-opt", "node-generic-resource", "registry-mirror"),
            "storage-opt",
        )
    }
    | {"insecure-registry": "insecure-registries"}
)
# Docker 20.10 accepts these, though its --help does not list them.
_UNLISTED_KEYS = {
    *("api-enable-cors", "builder", "cluster-advertise", "cluster-store", "deprecated-key-path"),
    *("disable-legacy-registry", "features", "graph", "network-diagnostic-port", "restart"),
}


def blockers(
    settings: Mapping[str, Any], launch: Launch, *, in_swarm: bool, known_flags: frozenset[str]
) -> list[str]:
    """Each is a cause and its fix."""
    found = [
        *_flag_conflicts(settings, launch),
        *_bad_resources(advertise.in_file(settings, launch.config_file)),
        *_unregistered_runtime(settings, launch),
    ]
    if in_swarm and (settings.get("live-restore") or _is_on(launch, "live-restore")):
        found.append("live-restore is on, which Swarm mode refuses; turn it off.")
    if known_flags and "validate" not in known_flags:
        known = {*known_flags, *_KEY_FOR_FLAG.values(), *_UNLISTED_KEYS}
        found += [
            f"This dockerd does not know the key {key!r}; correct or remove it."
            for key, value in settings.items()
            if key not in known and not isinstance(value, dict)  # it reads those keys' contents
        ]
    return found


def _is_on(launch: Launch, flag: str) -> bool:
    return launch.flags.get(flag, ("false",))[-1].lower() not in ("false", "f", "0")


def _flag_conflicts(settings: Mapping[str, Any], launch: Launch) -> Iterator[str]:
    for flag in launch.flags:
        for key in {flag, _KEY_FOR_FLAG.get(flag, flag)}.intersection(settings):
            if key != advertise.FLAG:
                yield f"{key!r} is in the file and dockerd also gets --{flag}; remove one of them."


def _bad_resources(resources: tuple[str, ...]) -> Iterator[str]:
    values: dict[str, list[str]] = {}
    for entry in resources:
        if entry.count("=") != 1:
            yield f"The resource {entry!r} is not KIND=value; correct or remove it."
        else:
            kind, value = map(str.strip, entry.split("="))
            values.setdefault(kind, []).append(value)
    for kind, entries in values.items():
        counts = list(filter(is_count, entries))
        if counts and len(entries) > 1:
            yield f"The kind {kind!r} has a number beside other entries; keep one number, or names."
        elif counts and counts[0].startswith("-"):
            yield f"The kind {kind!r} has a negative count; correct it."


def _unregistered_runtime(settings: Mapping[str, Any], launch: Launch) -> Iterator[str]:
    default = str(settings.get("default-runtime") or launch.flags.get("default-runtime", ("",))[-1])
    in_file = settings.get("runtimes")
    registered = {"", "runc", *(in_file if isinstance(in_file, dict) else ())}
    registered.update(entry.partition("=")[0] for entry in launch.flags.get("add-runtime", ()))
    # A dotted name is a containerd shim, which needs no registration.
    if default not in registered and "." not in default:
        yield f"The default runtime {default!r} is not under runtimes; register it."
