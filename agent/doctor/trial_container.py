"""Creates and removes the container and the image of `doctor --try`.

Both bear the name of the process that made them, so that a trial can tell what a killed one has
left from what another is still using.
"""

import contextlib
import os
from collections.abc import Iterator
from http import HTTPStatus

import docker
import requests
from docker.types import LogConfig

from agent.allocation import trial
from agent.allocation.assignment import VARIABLE_PREFIX
from agent.config import schema
from agent.doctor import trial_image
from agent.doctor.records import NotStarted, TrialRequest
from agent.host.docker import local_socket
from agent.host.linux import procfs
from agent.model.snapshot import Container
from agent.util.errors import NoAnswerError

_NAME = "swarm-gpu-agent-trial"
_LIFETIME = 15  # seconds: enough for the access check, and how long it can outlast a killed doctor
_TIMEOUT = 60  # the toolkit is slow where the driver has to wake each GPU
_OF_A_CUDA_IMAGE = ("NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility")


def start(settings: schema.Docker, request: TrialRequest) -> Container | NotStarted:
    """Starts a trial container with the request, and returns it, or why it did not start.

    Raises NoAnswerError if nothing was learned. Call `clear_away` however it ends.
    """
    with _api(settings) as api:
        container_id = _create(api, request)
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
        for row in api.images(_NAME, filters=labelled):
            # containerd's store lists an image without labels while another trial removes it.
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


def _create(api: docker.APIClient, request: TrialRequest) -> str:
    """Creates a container that, like a task, names no runtime, device or privilege."""
    image, owner = trial_image.build(), _owner(os.getpid())
    api.import_image_from_data(image.archive, _NAME, owner, [f"LABEL {trial.LABEL}={owner}"])
    created = api.create_container(
        f"{_NAME}:{owner}",
        [trial.PROGRAM, str(_LIFETIME)],
        name=f"{_NAME}-{owner}",
        detach=True,
        environment=[*_OF_A_CUDA_IMAGE, f"LD_LIBRARY_PATH={image.library_path}", str(request)],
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
