"""Reads the token that agents and `cluster` commands share. No error quotes the file's content."""

import contextlib
import grp
import re
import stat
from pathlib import Path

from agent.util.encoding import decode_text, read_limited
from agent.util.errors import ConfigError

_MAX_BYTES = 4 * 2**10
_TRUSTED_GROUP = "docker"  # its members can become root anyway
_WRITE_ONE = "Put one token in it, such as the output of `openssl rand -hex 32`."


class TokenDeniedError(ConfigError):
    """Reports that this user may not read the token file, which may itself be fine."""


def read_token(path: Path) -> str:
    """Returns the token, or raises ConfigError if the file is unusable or open to others.

    The token is one word of ASCII. A byte order mark and whitespace around it are harmless. Call
    this for each use, so that a new token needs no reload.
    """
    name = f"cluster.token_file {path}"
    try:
        _require_private(path, name)
        token = decode_text(read_limited(path, _MAX_BYTES)).strip()
    except PermissionError:
        raise TokenDeniedError(
            f"This user may not read {name}.",
            f"Run as root, or give it to the {_TRUSTED_GROUP} group with mode 640.",
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot read {name}: {error.strerror}.", _WRITE_ONE) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not text.", _WRITE_ONE) from None
    if not token:
        raise ConfigError(f"{name} is empty.", _WRITE_ONE)
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(f"{name} holds more than one word of ASCII.", _WRITE_ONE)
    return token


def _require_private(path: Path, name: str) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ConfigError(f"{name} is not a file.", _WRITE_ONE)
    forbidden = stat.S_IROTH | stat.S_IWOTH
    if not _is_trusted(status.st_gid):
        forbidden |= stat.S_IRGRP | stat.S_IWGRP
    if status.st_mode & forbidden:
        raise ConfigError(
            f"Others can read or change {name} (mode {stat.S_IMODE(status.st_mode):o}).",
            f"Run `chmod 600 {path}`, and replace the token if anyone may have seen it.",
        )


def _is_trusted(group_id: int) -> bool:
    with contextlib.suppress(KeyError):  # a group with no name
        return grp.getgrgid(group_id).gr_name == _TRUSTED_GROUP
    return False
