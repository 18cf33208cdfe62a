"""Edits a service's constraints. The rest of its spec goes back to Docker as it came."""

import copy
from collections.abc import Sequence
from typing import Any

import docker

from agent.util.errors import AgentError


class ServiceGoneError(AgentError):
    """Reports that a service was removed while a command was working on it."""

    def __init__(self) -> None:
        super().__init__("The service was removed meanwhile.", "See `docker service ls`.")


class OutOfSequenceError(Exception):
    """Reports that the service changed between reading and writing, so Swarm wrote nothing."""


class ServiceSpec:
    """Reads one version of a service's spec, and writes it back with other constraints.

    The spec holds the service's environment, so this class shows only its constraints.
    """

    def __init__(self, api: docker.APIClient, service_id: str) -> None:
        self._api, self._id = api, service_id
        service = inspect(api, service_id)
        self._spec: dict[str, Any] = service["Spec"]
        self._version: int = service["Version"]["Index"]
        self.has_placement = "Placement" in self._spec["TaskTemplate"]
        self.constraints = _constraints(self._spec)
        self.previous_constraints = _constraints(service.get("PreviousSpec") or {})

    def write(self, constraints: Sequence[str]) -> None:
        """Replaces the constraints. Raises OutOfSequenceError if the service has changed since.

        It always leaves a placement, even if empty: taking one away crashes the leader's dockerd.
        """
        spec = copy.deepcopy(self._spec)
        template = spec["TaskTemplate"]
        template["Placement"] = template.get("Placement", {}) | {"Constraints": list(constraints)}
        update(self._api, self._id, self._version, spec)


def update(api: docker.APIClient, service_id: str, version: int, spec: dict[str, Any]) -> None:
    """Replaces a service's spec. Raises OutOfSequenceError if it is no longer at that version."""
    # `update_service` would rebuild the spec from the fields that it knows, and replace the
    # service's registry credentials with this user's.
    url = f"{api.base_url}/v{api.api_version}/services/{service_id}/update"
    answer = api.post(url, params={"version": version}, json=spec, timeout=api.timeout)
    if not answer.ok:
        if "update out of sequence" in answer.text:
            raise OutOfSequenceError
        raise docker.errors.APIError("update", answer, answer.json().get("message"))


def inspect(api: docker.APIClient, service_id: str) -> dict[str, Any]:
    """Returns Docker's JSON for a service. Raises ServiceGoneError if there is none."""
    try:
        return dict(api.inspect_service(service_id))  # type: ignore[no-untyped-call]
    except docker.errors.NotFound:
        raise ServiceGoneError from None


def _constraints(spec: dict[str, Any]) -> tuple[str, ...]:
    placement = spec.get("TaskTemplate", {}).get("Placement") or {}
    return tuple(placement.get("Constraints") or ())
