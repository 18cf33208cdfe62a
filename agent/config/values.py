"""Parses and checks single values of the config, such as durations, UUIDs and addresses."""

import re
from pathlib import Path
from typing import Annotated, Literal

from agent.allocation.assignment import canonical, is_full_uuid
from agent.allocation.sizes import parse_size
from agent.config.sections import After, Before, parse_switch
from agent.util.durations import LONGEST, parse_duration, parse_span


def _seconds(value: object) -> float:
    """Parses a duration. A config that was stored has it as a number already."""
    if isinstance(value, float) and 0 <= value <= LONGEST:
        return value
    return parse_duration(str(value))


def seconds_of_span(value: object) -> float:
    """Parses a long duration. A config that was stored has it as a number already."""
    return parse_span(value) if isinstance(value, str) else _seconds(value)


def bytes_of_size(value: object) -> int:
    """Parses a size. A snapshot's config has it in bytes already."""
    return value if isinstance(value, int) else parse_size(str(value))


def _period(seconds: float) -> float:
    if not 0.05 <= seconds <= 86400:
        raise ValueError("must be between 50ms and 1d")
    return seconds


def positive(seconds: float) -> float:
    """Checks that a duration is not zero."""
    if seconds <= 0:
        raise ValueError("must be greater than 0")
    return seconds


def between(least: int, most: int) -> After:
    """Returns a check that a number is within these bounds."""

    def check(number: int) -> int:
        if not least <= number <= most:
            raise ValueError(f"must be between {least} and {most}")
        return number

    return After(check)


def label_name(text: str) -> str:
    """Checks a label's name."""
    if not (text and text.isprintable()):
        raise ValueError("must not be empty, nor have an invisible character")
    return text


def _uuid(value: str) -> str:
    if not is_full_uuid(canonical(value)):
        raise ValueError(
            f"{value!r} is not a full GPU UUID (indexes shift); copy it from `nvidia-smi -L`"
        )
    return canonical(value)


def _uuid_or_all(value: str) -> str:
    return value if value == "all" else _uuid(value)


def all_as_list(value: object) -> object:
    """Lets `all` stand for a list of that one word."""
    return ["all"] if str(value).lower() == "all" else value


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _kind(value: str) -> str:
    if not re.fullmatch(r"[\w./-]+", value, re.ASCII):
        raise ValueError(f"{value!r} is not a resource kind; write one word, such as NVIDIA-GPU")
    return value


def _absolute(path: Path) -> Path:
    if not path.is_absolute() or "\0" in str(path):
        raise ValueError(f"{str(path)!r} is not an absolute path")
    return path


def socket_path(value: object) -> object:
    """Drops `unix://`, and refuses any other scheme."""
    if isinstance(value, str) and "://" in value.removeprefix("unix://"):
        raise ValueError("must be a local Unix socket, as the agent checks this node's containers")
    return value.removeprefix("unix://") if isinstance(value, str) else value


def web_address(value: str) -> str:
    """Checks a URL. The message must not quote the value, which is often a secret."""
    if not re.fullmatch(r"https?://[^\s/]+\S*", value):
        raise ValueError("must be a URL that starts with http:// or https://")
    return value


def split_address(listen: str) -> tuple[str, int]:
    """Splits HOST:PORT, where an empty host or `*` means 0.0.0.0. Raises ValueError."""
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and 0 < int(port) < 2**16):
        raise ValueError(f"{listen!r} is not HOST:PORT, such as 127.0.0.1:29835; or write off")
    host = host.strip("[]")
    return "0.0.0.0" if host in ("", "*") else host, int(port)


def _is_host(host: str) -> bool:
    try:
        host.encode("idna")  # as the socket library will
    except UnicodeError:
        return False
    return re.fullmatch(r"[\w.:%-]+", host) is not None


def none_if_off(value: object) -> object:
    """Turns any way of writing off into None."""
    return None if str(value).lower() in ("", "off", "no", "false", "none", "never") else value


def auto_or_switch(value: object) -> object:
    """Reads auto, true or false."""
    if _lower(value) == "auto":
        return "auto"
    try:
        return parse_switch(value)
    except ValueError:
        raise ValueError("must be auto, true or false") from None


def listen_address(value: str | None) -> str | None:
    """Checks HOST:PORT, or returns None for off."""
    if value is None or none_if_off(value) is None:
        return None
    host, _ = split_address(value)
    if not _is_host(host):
        raise ValueError(f"{host!r} is no address or host name; write one like 127.0.0.1:29835")
    return value


AnyCase = Before(_lower)  # lets a choice be written in any letter case
Duration = Annotated[float, Before(_seconds)]
Period = Annotated[Duration, After(_period)]
Uuid = Annotated[str, After(_uuid)]
UuidOrAll = Annotated[str, After(_uuid_or_all)]
Kind = Annotated[str, After(_kind)]
DriftCode = Literal["wrong-gpu", "unreachable", "over-exposed", "double-booked"]
AbsolutePath = Annotated[Path, After(_absolute)]
