"""Creates and removes the container and the image of `doctor --try`.

Both bear the name of the process that made them, so that a trial can tell what a killed one has
left from what another is still using.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from http import HTTPStatus

import docker
import requests
from docker.types import LogConfig

from agent.allocation import trial
from agent.allocation.assignment import VARIABLE_PREFIX
from agent.config import schema
from agent.doctor.records import NotStarted, TrialRequest
from agent.doctor.trial_image import Image
from agent.host.docker import local_socket
from agent.host.linux import procfs
from agent.model.snapshot import Container
from agent.util.errors import NoAnswerError

_NAME = "swarm-gpu-agent-trial"
_LIFETIME = 30  # seconds: enough for the checks, and how long it can outlast a killed doctor
_TIMEOUT = 60  # the toolkit is slow where the driver has to wake each GPU
_OF_A_CUDA_IMAGE = ("NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility")


def start(settings: schema.Docker, image: Image, request: TrialRequest) -> Container | NotStarted:
    """Starts a trial container with the request, and returns it, or why it did not start.

    Raises NoAnswerError if nothing was learned. Call `clear_away` however it ends.
    """
    with _api(settings) as api:
        container_id = _create(api, image, request)
        try:
            api.start(container_id)
        except docker.errors.APIError as error:
            return NotStarted(str(error.explanation))
        except requests.Timeout:
            return NotStarted(f"the runtime gave no answer in {_TIMEOUT}s")
        try:
            details = api.inspect_container(container_id)
        except docker.errors.NotFound:
            raise ended_early() from None
    return Container(
        container_id,
        name="the trial container",
        image=_NAME,
        pid=details["State"]["Pid"],
        runtime=details["HostConfig"]["Runtime"],
        resources={request.variable: request.value}
        if request.variable.startswith(VARIABLE_PREFIX)
        else {},
    )


def run_in(
    settings: schema.Docker, container: Container, command: Sequence[str], timeout: float
) -> str | None:
    """Runs a command in the container, and returns its output, or None if it takes too long.

    One that takes too long ends with the container. Raises NoAnswerError if Docker fails.
    """
    with _api(settings) as api:
        # With a terminal, Docker sends the output as it is.
        created = api.exec_create(container.id, list(command), tty=True)
        # docker-py's own call for this has no deadline.
        url = f"{api.base_url}/v{api.api_version}/exec/{created['Id']}/start"
        with api.post(url, json={"Tty": True}, timeout=timeout, stream=True) as answer:
            answer.raise_for_status()
            deadline = time.monotonic() + timeout
            try:
                return answer.content.decode(errors="replace").replace("\r", "")
            except requests.ConnectionError:
                if time.monotonic() < deadline:
                    raise
                return None


def ended_early() -> NoAnswerError:
    """Returns the error for a trial container that ended before its GPU access was checked."""
    return NoAnswerError(
        "The container ended before it was checked.",
        "Try again. If it lasts, see whether something on this node stops new containers.",
    )


def clear_away(settings: schema.Docker) -> None:
    """Removes what this process has made, and what any that has ended has left."""
    labelled = {"label": trial.LABEL}
    with _api(settings) as api:
        for row in api.containers(all=True, filters=labelled):
            if row["Command"].startswith(trial.PROGRAM) and _may_go(row["Labels"][trial.LABEL]):
                _remove_container(api, row["Id"])
        with contextlib.suppress(docker.errors.NotFound):
            api.remove_image(f"{_NAME}:{_owner(os.getpid())}", force=True)
        # While another trial removes its image, containerd's store may fail the list, or give that
        # image no labels. What earlier trials have left can wait for the next.
        rows = []
        with contextlib.suppress(docker.errors.APIError):
            rows = api.images(_NAME, filters=labelled)
        for row in rows:
            owner = (row.get("Labels") or {}).get(trial.LABEL)
            if owner is not None and _may_go(owner):
                with contextlib.suppress(docker.errors.NotFound):
                    api.remove_image(row["Id"], force=True)


@contextlib.contextmanager
def _api(settings: schema.Docker) -> Iterator[docker.APIClient]:
    api = local_socket.open_api(settings)
    api.timeout = _TIMEOUT
    with contextlib.closing(api), local_socket.translated_errors(settings):
        yield api


def _create(api: docker.APIClient, image: Image, request: TrialRequest) -> str:
    """Creates a container that, like a task, names no runtime, device or privilege."""
    owner = _owner(os.getpid())
    api.import_image_from_data(image.archive, _NAME, owner, [f"LABEL {trial.LABEL}={owner}"])
    created = api.create_container(
        f"{_NAME}:{owner}",
        [trial.PROGRAM, str(_LIFETIME)],
        name=f"{_NAME}-{owner}",
        detach=True,
        environment=[*_OF_A_CUDA_IMAGE, *image.environment, str(request)],
        stop_signal="SIGKILL",  # as PID 1 it ignores any other, and would hold up dockerd's stop
        use_config_proxy=False,
        host_config=api.create_host_config(
            auto_remove=True, init=False, network_mode="none", log_config=LogConfig(type="none")
        ),
    )
    return str(created["Id"])


def _remove_container(api: docker.APIClient, container_id: str) -> None:
    with contextlib.suppress(docker.errors.NotFound):
        try:
            api.remove_container(container_id, force=True)
        except docker.errors.APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:
                raise
            api.wait(container_id, _TIMEOUT, "removed")  # its removal is under way


def _owner(pid: int) -> str:
    """Names a process by its PID and its start time, as PIDs are reused."""
    return f"{pid}-{procfs.born(pid):.2f}"


def _may_go(owner: str) -> bool:
    try:
        pid = int(owner.partition("-")[0])
        return pid == os.getpid() or procfs.live_thread(pid) is None or _owner(pid) != owner
    except (OSError, ValueError):
        return True
