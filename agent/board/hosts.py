"""Decides under which host names the board answers.

Any web site can point a name of its own at 127.0.0.1, and then have its visitors' browsers read
what is there (DNS rebinding). Such a request carries that name. An IP address cannot be so used.
"""

import ipaddress
import re
from collections.abc import Collection

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::([0-9]{1,5}))?")


def split(text: str) -> tuple[str, int | None]:
    """Splits HOST or HOST:PORT, and puts the host in its usual form. Raises ValueError."""
    match = _HOST_AND_PORT.fullmatch(text.lower())
    if match is None or int(match[3] or 0) >= 2**16:
        raise ValueError(text)
    return match[1] or match[2].removesuffix("."), int(match[3]) if match[3] else None


def is_own(header: str, names: Collection[str]) -> bool:
    """Tells whether a Host header has an IP address or one of the names.

    Any port will do, as a tunnel or a proxy has its own.
    """
    try:
        host, _ = split(header)
        if host not in names:
            ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
