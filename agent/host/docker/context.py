"""Reads a Docker context, and the variables for TLS, as the CLI does.

docker-py finds contexts only beside a config.json, which `docker context create` does not write,
and it turns TLS on for DOCKER_CERT_PATH alone.
"""

import hashlib
import json
import os
from pathlib import Path

import docker

from agent.util.errors import NoAnswerError

_FIX = "See `docker context ls`, and choose one with `docker context use`."


def endpoint_of(name: str) -> tuple[str, docker.TLSConfig | None]:
    """Returns a context's host and TLS settings. Raises NoAnswerError if they cannot be read."""
    store = _config_folder() / "contexts"
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    try:
        meta = json.loads((store / "meta" / digest / "meta.json").read_bytes())
        endpoint = meta["Endpoints"]["docker"]
        tls = _tls(store / "tls" / digest / "docker", bool(endpoint.get("SkipTLSVerify")))
        return endpoint["Host"], tls
    except FileNotFoundError:
        raise NoAnswerError(f"There is no Docker context named {name}.", _FIX) from None
    except (OSError, ValueError, LookupError, TypeError):
        raise NoAnswerError(f"The Docker context {name} cannot be read.", _FIX) from None


def tls_from_environment() -> docker.TLSConfig | None:
    """Returns the TLS settings for DOCKER_HOST, or None unless a variable turns TLS on."""
    verifies = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    if not (verifies or os.environ.get("DOCKER_TLS")):
        return None
    folder = Path(os.environ.get("DOCKER_CERT_PATH") or _config_folder())
    if verifies and not (folder / "ca.pem").exists():
        cause = f"DOCKER_TLS_VERIFY is set, but there is no {folder / 'ca.pem'}."
        raise NoAnswerError(cause, "Set DOCKER_CERT_PATH to the folder that has it.")
    return _tls(folder, skip_verify=not verifies)


def _config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def _tls(folder: Path, skip_verify: bool) -> docker.TLSConfig | None:
    ca, cert, key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
    if not (skip_verify or ca.exists() or cert.exists()):
        return None
    return docker.TLSConfig(
        client_cert=(str(cert), str(key)) if cert.exists() and key.exists() else None,
        ca_cert=str(ca) if ca.exists() else None,
        verify=not skip_verify,
    )
