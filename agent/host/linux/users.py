"""Names the machine's users, and gives files to the docker group."""

import contextlib
import grp
import os
import pwd
from pathlib import Path

DOCKER_GROUP = "docker"


def operator() -> str:
    """Returns this process's Unix user or, under sudo, the user who called that."""
    if os.geteuid() == 0 and (caller := os.environ.get("SUDO_USER")):
        return caller
    return name_of(os.geteuid())


def name_of(uid: int) -> str:
    """Returns a user's name, or the number if it has none. This may wait for a directory server."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def give_to_docker_group(path: Path) -> None:
    """Makes the docker group a file's group, if there is such a group. Raises OSError."""
    with contextlib.suppress(KeyError):
        gid = grp.getgrnam(DOCKER_GROUP).gr_gid
        if path.stat().st_gid != gid:
            os.chown(path, -1, gid)
