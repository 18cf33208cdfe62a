"""Lists the keys that a stack file may have, the shape of each, and the version that brought it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from agent.stack.rules import parse

LATEST = 13  # of the versions 3.x


@dataclass(frozen=True)
class Scalar:
    """Describes a single value of one YAML type."""

    type: Literal["text", "whole number", "number", "truth", "nothing"]
    from_variable: bool = True  # Docker converts a variable's text to the type


@dataclass(frozen=True)
class Text:
    """Describes text that must pass a test, such as a duration or a port."""

    description: str
    accepts: Callable[[str], object]


@dataclass(frozen=True)
class ListOf:
    """Describes a list whose items all have one shape."""

    item: "Shape"
    unique: bool = False


@dataclass(frozen=True)
class KeyedShape:
    """Describes a mapping: its keys, their shapes, and the versions that brought them."""

    known: "dict[str, Shape]" = field(default_factory=dict)
    others: "Shape | None" = None  # the shape of any other key; None if there may be none
    since: dict[str, int] = field(default_factory=dict)  # by key; "x-" for all extensions


OneShape = Scalar | Text | ListOf | KeyedShape
Shape = tuple[OneShape, ...]  # any one of them; with none, anything goes


def _list(item: Shape, *, unique: bool = False) -> Shape:
    return (ListOf(item, unique),)


def _section(since: dict[str, int] | None = None, /, **known: Shape) -> Shape:
    return (KeyedShape(known, since=since or {}),)


def _open(others: Shape = (), /, **known: Shape) -> Shape:
    return (KeyedShape(known, others),)


def _one_of(*words: str) -> Shape:
    return (Text(f"one of {', '.join(filter(None, words))}", words.__contains__),)


def _each(shape: Shape, names: str) -> dict[str, Shape]:
    return dict.fromkeys(names.split(), shape)


_TEXT: Shape = (Scalar("text"),)
_WHOLE: Shape = (Scalar("whole number"),)
_NUMBER: Shape = (Scalar("number"),)
_TRUTH: Shape = (Scalar("truth"),)
_NOTHING: Shape = (Scalar("nothing"),)
_WORDS = _list(_TEXT, unique=True)
_PAIRS = _open(_TEXT + _NUMBER + _NOTHING) + _WORDS
_COMMAND = _TEXT + _list(_TEXT)
_OPTIONS = _open(_TEXT + _NUMBER)
_EXTERNAL = _TRUTH + _section(name=_TEXT)

_SPAN = re.compile(r"[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)")
_DURATION: Shape = (Text("a duration such as 1m30s", _SPAN.fullmatch),)
SIZE: Shape = (Text("a size such as 512M", lambda t: parse.size_in_bytes(t) is not None),)
_CPUS: Shape = (
    Text('a number in quotes, such as "0.5"', lambda t: not t or parse.nano_cpus(t) is not None),
)
_PORT: Shape = (
    Text(
        "a port such as 8080:80",
        re.compile(r"(.*:)?[0-9]+(-[0-9]+)?(/(tcp|udp|sctp)?)?", re.IGNORECASE).fullmatch,
    ),
)

_ROLLOUT = _section(
    {"order": 4},
    parallelism=_WHOLE,
    failure_action=_one_of("", "continue", "pause", "rollback"),
    max_failure_ratio=_NUMBER,
    order=_one_of("start-first", "stop-first"),
    **_each(_DURATION, "delay monitor"),
)
_COUNTED = _section(kind=_TEXT, value=(Scalar("number", from_variable=False),))
_RESOURCES = _section(
    limits=_section(
        {"pids": 9}, cpus=_CPUS, memory=SIZE, pids=(Scalar("whole number", from_variable=False),)
    ),
    reservations=_section(
        {"generic_resources": 5},
        cpus=_CPUS,
        memory=SIZE,
        generic_resources=_list(_section(discrete_resource_spec=_COUNTED)),
    ),
)
_DEPLOY = _section(
    {"endpoint_mode": 2, "rollback_config": 7},
    mode=_one_of("", "replicated", "global", "replicated-job", "global-job"),
    endpoint_mode=_TEXT,
    replicas=_WHOLE,
    labels=_PAIRS,
    update_config=_ROLLOUT,
    rollback_config=_ROLLOUT,
    resources=_RESOURCES,
    restart_policy=_section(
        condition=_one_of("", "none", "on-failure", "any"),
        max_attempts=_WHOLE,
        **_each(_DURATION, "delay window"),
    ),
    placement=_section(
        {"preferences": 3, "max_replicas_per_node": 8},
        constraints=_list(_TEXT),
        preferences=_list(_section(spread=_TEXT)),
        max_replicas_per_node=_WHOLE,
    ),
)
_MOUNT = _section(
    {"tmpfs": 6},
    read_only=_TRUTH,
    bind=_open(propagation=_TEXT),
    volume=_open(nocopy=_TRUTH),
    tmpfs=_open(size=(Scalar("whole number", from_variable=False),)),
    **_each(_TEXT, "type source target consistency"),
)
_ATTACHMENT = _section(
    {"driver_opts": 13},
    aliases=_WORDS,
    driver_opts=_OPTIONS,
    **_each(_TEXT, "ipv4_address ipv6_address"),
)
_GRANTS = _list(_TEXT + _open(mode=_NUMBER, **_each(_TEXT, "source target uid gid")))
_LONG_PORT = _section(mode=_TEXT, protocol=_TEXT, target=_WHOLE, published=_WHOLE)
_SERVICE = _section(
    {"secrets": 1, "configs": 3, "credential_spec": 3, "isolation": 5, "init": 7, "x-": 7}
    | {"cgroupns_mode": 9, "oom_score_adj": 13},
    build=_TEXT + _open(),
    credential_spec=_section({"config": 8}, **_each(_TEXT, "config file registry")),
    deploy=_DEPLOY + _NOTHING,
    expose=_list(_TEXT + _NUMBER, unique=True),
    healthcheck=_section(
        {"start_period": 4, "start_interval": 12},
        disable=_TRUTH,
        retries=_NUMBER,
        test=_COMMAND,
        **_each(_DURATION, "interval timeout start_period start_interval"),
    ),
    init=(Scalar("truth", from_variable=False),),
    logging=_section(driver=_TEXT, options=_open(_TEXT + _NUMBER + _NOTHING)),
    networks=_WORDS + _open(_ATTACHMENT + _NOTHING),
    oom_score_adj=_WHOLE,
    pid=_TEXT + _NOTHING,
    ports=_list(_PORT + _NUMBER + _LONG_PORT, unique=True),
    shm_size=_TEXT,  # the schema also allows a number, but the loader then fails
    stop_grace_period=_DURATION,
    ulimits=_open(_WHOLE + _section(hard=_WHOLE, soft=_WHOLE)),
    volumes=_list(_TEXT + _MOUNT),
    **_each(_COMMAND, "command entrypoint"),
    **_each(_GRANTS, "configs secrets"),
    **_each(_PAIRS, "environment extra_hosts labels sysctls"),
    **_each(_TEXT, "cgroup_parent cgroupns_mode container_name domainname hostname image ipc"),
    **_each(_TEXT, "isolation mac_address network_mode stop_signal user userns_mode"),
    **_each(_TEXT, "restart working_dir"),
    **_each(_TEXT + _WORDS, "dns dns_search env_file tmpfs"),
    **_each(_TRUTH, "privileged read_only stdin_open tty"),
    **_each(_WORDS, "cap_add cap_drop depends_on devices external_links links security_opt"),
)

_NAMED = {"name": _TEXT, "external": _EXTERNAL, "labels": _PAIRS}
_DRIVEN = {**_NAMED, "driver": _TEXT, "driver_opts": _OPTIONS}
_NETWORK = _section(
    {"attachable": 2, "name": 5, "x-": 7},
    ipam=_section(driver=_TEXT, config=_list(_section(subnet=_TEXT))),
    **_each(_TRUTH, "internal attachable"),
    **_DRIVEN,
)
_VOLUME = _section({"name": 4, "x-": 7}, **_DRIVEN)
_CONTENT = _each(_TEXT, "file template_driver")
_SINCE = {"name": 5, "x-": 7, "template_driver": 8, "driver": 8, "driver_opts": 8}

STACK_FILE = _section(
    {"secrets": 1, "configs": 3, "x-": 4},
    version=(Text('in quotes, as in "3.8"', lambda _: True),),
    services=_open(_SERVICE),
    networks=_open(_NETWORK + _NOTHING),
    volumes=_open(_VOLUME + _NOTHING),
    secrets=_open(_section(_SINCE, **_DRIVEN, **_CONTENT)),
    configs=_open(_section(_SINCE, **_NAMED, **_CONTENT)),
)
