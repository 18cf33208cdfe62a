"""Why dockerd would not start with a given daemon.json: what `dockerd --validate` misses."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agent.allocation.assignment import is_count
from agent.model.setup import Launch
from agent.rules.advertise import offer

KEY_FOR_FLAG = (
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

Flags = Mapping[str, tuple[str, ...]]


def blockers(
    settings: Mapping[str, Any], launch: Launch, *, in_swarm: bool, known_flags: frozenset[str]
) -> list[str]:
    """Each is a cause and its fix."""
    resources = offer.in_file(settings, launch.config_file)
    found = [
        *(
            f"{key!r} is in the file and dockerd also gets --{flag}; remove one of them."
            for flag, key in conflicts(settings, launch.flags)
        ),
        *(f"{problem}; correct that." for _, problem in bad_resources(resources)),
        *_unregistered_runtime(settings, launch),
        *(
            f"This dockerd does not know the key {key!r}; correct or remove it."
            for key in unknown_keys(settings, known_flags)
        ),
    ]
    if in_swarm and (settings.get("live-restore") or is_on(launch.flags, "live-restore")):
        found.append("live-restore is on, which Swarm mode refuses; turn it off.")
    return list(dict.fromkeys(found))


def is_on(flags: Flags, flag: str) -> bool:
    return (flags.get(flag) or ("false",))[-1].lower() not in ("false", "f", "0")


def conflicts(settings: Mapping[str, Any], flags: Flags) -> Iterator[tuple[str, str]]:
    """Each flag that is in the file too, and its key there."""
    for flag in filter(flags.get, flags):
        for key in sorted({flag, KEY_FOR_FLAG.get(flag, flag)}.intersection(settings)):
            if key != offer.FLAG:
                yield flag, key


def unknown_keys(
    settings: Mapping[str, Any], known_flags: frozenset[str], objection: str = ""
) -> tuple[str, ...]:
    """By dockerd's `objection`; before 23.0, which cannot be asked, by the flags it lists."""
    if named := re.search(r"don't match any configuration option: (.*)", objection):
        return tuple(key for key in named[1].split(", ") if key in settings)
    if not known_flags or "validate" in known_flags:
        return ()
    known = {*known_flags, *KEY_FOR_FLAG.values(), *_UNLISTED_KEYS}
    # Of a key that holds an object, it reads the contents.
    return tuple(
        k for k, value in settings.items() if k not in known and not isinstance(value, dict)
    )


def bad_resources(resources: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The position of each entry that dockerd rejects, and why."""
    pairs = [tuple(map(str.strip, entry.split("="))) for entry in resources]
    per_kind = Counter(pair[0] for pair in pairs if len(pair) == 2)
    for position, pair in enumerate(pairs):
        if len(pair) != 2:
            yield position, f"The resource {resources[position]!r} is not KIND=value"
        elif is_count(pair[1]) and per_kind[pair[0]] > 1:
            yield position, f"The kind {pair[0]!r} has a number beside other entries"
        elif is_count(pair[1]) and pair[1].startswith("-"):
            yield position, f"The kind {pair[0]!r} has a negative count"


def _unregistered_runtime(settings: Mapping[str, Any], launch: Launch) -> Iterator[str]:
    default = str(settings.get("default-runtime") or launch.flags.get("default-runtime", ("",))[-1])
    in_file = settings.get("runtimes")
    registered = {"", "runc", *(in_file if isinstance(in_file, dict) else ())}
    registered.update(entry.partition("=")[0] for entry in launch.flags.get("add-runtime", ()))
    # A dotted name is a containerd shim, which needs no registration.
    if default not in registered and "." not in default:
        yield f"The default runtime {default!r} is not under runtimes; register it."
