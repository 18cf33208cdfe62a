"""Builds TLS contexts from the certificates that Swarm has given this node.

A certificate's common name is the node's id, which also serves as its host name, and its unit is
the node's role. The key is never written anywhere.
"""

import base64
import functools
import os
import re
import ssl
from pathlib import Path

from agent.config import schema
from agent.host.docker.manager import manager
from agent.host.linux import files
from agent.model.snapshot import Membership
from agent.util.encoding import read_limited
from agent.util.errors import NoAnswerError

MANAGER_UNIT = "swarm-manager"
_FILES = ("swarm-root-ca.crt", "swarm-node.crt", "swarm-node.key")
# OpenSSL refuses a key with any header but the two that describe its encryption.
_SWARMS_HEADERS = re.compile(rb"^(?!Proc-Type:|DEK-Info:)[\w-]+:.*\n", re.MULTILINE)
_MAX_KEY_BYTES = 4096  # the least that a pipe holds
_UNLOCK_KEY_PREFIX = "SWMKEY-1-"


def stamp(own: Membership) -> tuple[files.Stamp, ...]:
    """Returns a value that changes when the node joins or leaves, or gets a new certificate."""
    return tuple(files.stamp(Path(own.certificates, name)) for name in _FILES)


def server_context(own: Membership, settings: schema.Docker) -> ssl.SSLContext:
    """Returns a context that proves this node, and checks the certificate of a client with one.

    Raises NoAnswerError if the node's key cannot be used.
    """
    return _context(ssl.PROTOCOL_TLS_SERVER, own.certificates, settings, stamp(own))


def client_context(own: Membership, settings: schema.Docker) -> ssl.SSLContext:
    """Returns a context that proves this machine to the nodes of `own`'s swarm, and checks them.

    Raises NoAnswerError if this user can read no key of that swarm here.
    """
    context = _context(ssl.PROTOCOL_TLS_CLIENT, own.certificates, settings, stamp(own))
    if own.trust_root and _roots(context).isdisjoint(_roots(anonymous_context(own))):
        raise NoAnswerError("This machine is in another swarm.", "Run this on a manager.")
    return context


def has_managers_key(own: Membership) -> bool:
    """Tells whether the certificate on this machine names the managers' unit. A doubt is a no."""
    try:
        chain = Path(own.certificates, "swarm-node.crt").read_text()
        first = "".join(chain.partition(ssl.PEM_FOOTER)[:2])
        return MANAGER_UNIT.encode() in ssl.PEM_cert_to_DER_cert(first)
    except (OSError, ValueError):
        return False


def anonymous_context(own: Membership) -> ssl.SSLContext:
    """Returns a context that checks the swarm's nodes by the root that a manager tells anyone."""
    context = _blank(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=own.trust_root)
    except (ssl.SSLError, ValueError):
        cause = "Docker did not tell the swarm's root certificate."
        raise NoAnswerError(cause, "Check that `docker swarm ca` works from here.") from None
    return context


def _roots(context: ssl.SSLContext) -> set[bytes]:
    return set(context.get_ca_certs(binary_form=True))


def _blank(protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context


@functools.lru_cache(maxsize=2)  # one for each side, until the stamp changes
def _context(protocol: int, folder: str, settings: schema.Docker, _stamp: object) -> ssl.SSLContext:
    root, certificate, key = (Path(folder, name) for name in _FILES)
    context = _blank(protocol)
    if protocol == ssl.PROTOCOL_TLS_SERVER:
        context.verify_mode = ssl.CERT_OPTIONAL  # a client may have the token instead
        context.num_tickets = 0
    try:
        pem = _SWARMS_HEADERS.sub(b"", read_limited(key, _MAX_KEY_BYTES))
        context.load_verify_locations(root)
        reader, writer = os.pipe()  # OpenSSL takes a key only by a path
        with open(reader, "rb"):
            with open(writer, "wb") as pipe:
                pipe.write(pem)
            path = f"/proc/self/fd/{reader}"
            context.load_cert_chain(certificate, path, lambda: _unlock_key(settings))
    except (OSError, ValueError) as error:
        why = "it does not fit" if isinstance(error, ssl.SSLError | ValueError) else error.strerror
        cause = f"Cannot use this node's Swarm key in {folder}: {why}."
        raise NoAnswerError(cause, "Check that the node is in the swarm, and unlocked.") from None
    return context


def _unlock_key(settings: schema.Docker) -> bytes:
    """Returns the password of an autolocked manager's key, which its running dockerd tells root."""
    with manager(settings, local=True) as api:
        text = api.get_unlock_key()["UnlockKey"].removeprefix(_UNLOCK_KEY_PREFIX)
    return base64.b64decode(text + "==")  # Swarm leaves the padding out
