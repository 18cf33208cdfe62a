"""Names the person who runs a command."""

import os
import pwd


def operator() -> str:
    """Returns this process's Unix user or, under sudo, the user who called that."""
    if os.geteuid() == 0 and (caller := os.environ.get("SUDO_USER")):
        return caller
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())
