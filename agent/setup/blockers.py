"""Finds why dockerd would not start with a given daemon.json, where asking it does not tell.

It is asked too, as it knows its own keys and values best. But it checks some of them only later in
its start, and its words name no fix.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agent.allocation.assignment import is_count
from agent.gpus import offer
from agent.model.setup import Flags, Launch
from agent.setup import runtimes
from agent.setup.runtimes import Settings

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
LIVE_RESTORE, FIREWALL_BACKEND, SWARM_NFTABLES = (
    "live-restore",
    "firewall-backend",
    "swarm-nftables",
)
CLUSTER_STORE = ("cluster-store", "cluster-advertise")
_LOG_LEVELS = ("", "trace", "debug", "info", "warn", "warning", "error", "fatal", "panic")


def blockers(
    settings: Settings, launch: Launch, *, in_swarm: bool, known_flags: frozenset[str]
) -> list[str]:
    """Returns why dockerd would not start with these settings, each as a cause and its fix."""
    flags, release = launch.flags, release_of(known_flags)
    resources = offer.in_file(settings, launch.config_file)
    found = [
        *(
            f"{key!r} is in the file and dockerd also gets --{flag}; remove one of them."
            for flag, key in conflicts(settings, flags)
        ),
        *(f"{problem}; correct that." for _, problem in bad_resources(resources)),
        *(f"{problem}; correct that." for problem in late_objections(settings, flags, release)),
    ]
    if problem := runtimes.bad_default(settings, flags, release):
        found.append(f"{problem}; register it there.")
    if in_swarm:
        found += (f"Swarm mode refuses {what}; remove it." for _, what in unfit(settings, flags))
    return list(dict.fromkeys(found))


def release_of(known_flags: frozenset[str]) -> int | None:
    """Infers Docker's major version from the flags that its dockerd knows.

    These rules tell apart only 20, 23, and 24, which stands for all later ones too.
    """
    if not known_flags:
        return None
    if "validate" not in known_flags:
        return 20
    return 24 if "default-network-opt" in known_flags else 23


def is_on(flags: Flags, flag: str) -> bool:
    """Tells whether dockerd gets a boolean flag, and its last value is true."""
    return _is_true((flags.get(flag) or ("false",))[-1])


def conflicts(settings: Settings, flags: Flags) -> Iterator[tuple[str, str]]:
    """Yields each flag that dockerd refuses for being in the file too, and its key there."""
    for flag in filter(flags.get, flags):
        for key in sorted({flag, KEY_FOR_FLAG.get(flag, flag)}.intersection(settings)):
            if key != offer.FLAG and flag != runtimes.FLAG:
                yield flag, key


def unfit(settings: Settings, flags: Flags) -> Iterator[tuple[str, str]]:
    """Yields each option that Swarm mode refuses, and how to name its setting."""
    if _is_true(_option(settings, flags, LIVE_RESTORE, False)):
        yield LIVE_RESTORE, LIVE_RESTORE
    if (
        _option(settings, flags, FIREWALL_BACKEND) == "nftables"
        and _is_true(_option(settings, flags, "iptables", True))
        and not _has_feature(settings, flags, SWARM_NFTABLES)
    ):
        yield FIREWALL_BACKEND, f"{FIREWALL_BACKEND} nftables"
    for key in CLUSTER_STORE:
        if _option(settings, flags, key):
            yield key, key


def late_objections(settings: Settings, flags: Flags, release: int | None) -> Iterator[str]:
    """Yields the mistakes that dockerd finds only past the point at which it can be asked."""
    yield from runtimes.bad_entries(settings, release)
    driver = cgroup_driver(settings, flags)
    if driver not in (None, "", "systemd", "cgroupfs"):
        yield f"The cgroup driver {driver!r} is neither systemd nor cgroupfs"
    if _option(settings, flags, "bridge") and _option(settings, flags, "bip"):
        yield "bridge and bip are both set, and exclude each other"
    if str(_option(settings, flags, "log-level")).lower() not in _LOG_LEVELS:
        yield "log-level is none of debug, info, warn, error and fatal"
    listed = settings.get("registry-mirrors")
    mirrors = (*(listed if isinstance(listed, list) else ()), *flags.get("registry-mirror", ()))
    if not all(str(mirror).lower().startswith(("http://", "https://")) for mirror in mirrors):
        yield "An entry of registry-mirrors starts with neither https:// nor http://"


def cgroup_driver(settings: Settings, flags: Flags) -> str | None:
    """Returns the cgroup driver that the file or a flag sets, or None if neither does."""
    listed = settings.get("exec-opts")
    chosen = (*(listed if isinstance(listed, list) else ()), *flags.get("exec-opt", ()))
    drivers = [str(each).partition("=")[2].strip() for each in chosen if names_cgroup_driver(each)]
    return drivers[0] if drivers else None


def names_cgroup_driver(option: object) -> bool:
    """Tells whether an entry of `exec-opts` sets `native.cgroupdriver`."""
    return str(option).replace(" ", "").lower().startswith("native.cgroupdriver=")


def unknown_keys(settings: Settings, objection: str) -> tuple[str, ...]:
    """Returns the keys of the file that dockerd's objection names as unknown."""
    named = re.search(r"don't match any configuration option: (.*)", objection)
    return tuple(key for key in named[1].split(", ") if key in settings) if named else ()


def bad_resources(resources: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yields the position of each generic resource that dockerd rejects, and why."""
    pairs = [tuple(map(str.strip, entry.split("="))) for entry in resources]
    per_kind = Counter(pair[0] for pair in pairs if len(pair) == 2)
    for position, pair in enumerate(pairs):
        if len(pair) != 2:
            yield position, f"The resource {resources[position]!r} is not KIND=value"
        elif is_count(pair[1]) and per_kind[pair[0]] > 1:
            yield position, f"The kind {pair[0]!r} has a number beside other entries"
        elif is_count(pair[1]) and pair[1].startswith("-"):
            yield position, f"The kind {pair[0]!r} has a negative count"


def _option(settings: Settings, flags: Flags, key: str, default: Any = "") -> Any:
    if flags.get(key):
        return flags[key][-1]
    return default if settings.get(key) is None else settings[key]


def _is_true(value: Any) -> bool:
    """Reads a boolean option. A flag that stands alone has an empty value, and is on."""
    return str(value).lower() not in ("false", "f", "0")


def _has_feature(settings: Settings, flags: Flags, name: str) -> bool:
    features = settings.get("features")
    if isinstance(features, Mapping) and features.get(name):
        return True
    pairs = (text.partition("=") for text in flags.get("feature", ()))
    return any(feature == name and _is_true(value) for feature, _, value in pairs)
