"""Finds what this process can show the agents: the node's Swarm key, or else the token."""

import contextlib
import os

from agent.cluster.client import Credentials
from agent.config.schema import Config
from agent.host.config_source import find_config
from agent.host.docker import swarm_tls
from agent.host.token_file import TokenDeniedError, read_token
from agent.model.snapshot import Membership
from agent.util.errors import ConfigError, NoAnswerError

_NO_KEY = "This takes a manager's key, the agent of a manager on this machine, or a token, and"
_FIX = "Run `swarm-gpu-agent install` on a manager, and ask there as root or in the docker group."


def with_key(own: Membership, config: Config) -> Credentials | None:
    """Returns this node's key, or None if this user cannot use it.

    A worker's key opens little, so the token goes along with that, if there is one.
    """
    try:
        context = swarm_tls.client_context(own, config.docker)
    except NoAnswerError:
        return None
    with contextlib.suppress(ConfigError):
        if config.cluster.token_file is not None and not swarm_tls.has_managers_key(own):
            return Credentials(context, read_token(config.cluster.token_file))
    return Credentials(context, None)


def with_token(own: Membership, config: Config) -> Credentials:
    """Returns the token. Raises NoAnswerError if there is none, and ConfigError for a bad file."""
    if config.cluster.token_file is None:
        path = find_config(None)
        if path is not None and not os.access(path, os.R_OK):
            raise NoAnswerError(f"{_NO_KEY} this user may not read {path} to find one.", _FIX)
        raise NoAnswerError(f"{_NO_KEY} cluster.token_file is not set.", _FIX)
    try:
        token = read_token(config.cluster.token_file)
    except TokenDeniedError as error:
        raise NoAnswerError(error.cause, error.fix) from None
    return Credentials(swarm_tls.anonymous_context(own), token)
