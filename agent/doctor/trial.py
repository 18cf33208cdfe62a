"""Runs `doctor --try`: starts, checks and removes a container for each way to request a GPU."""

from dataclasses import replace

from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.doctor import trial_container, trial_cuda, trial_image
from agent.doctor.records import CudaTrial, NotTried, Started, TrialOutcome, TrialRequest
from agent.doctor.rules import trial
from agent.host.kernel import Kernel, LinuxKernel
from agent.host.linux.cgroup import Unasked
from agent.host.linux.signals import putting_off_interruptions
from agent.model.diagnosis import Diagnosis
from agent.model.snapshot import Container, Snapshot, SourceFailure
from agent.util.errors import NoAnswerError


def with_trial(diagnosis: Diagnosis, snapshot: Snapshot, config: Config) -> Diagnosis:
    """Runs the trial containers one at a time, and adds what they showed to the diagnosis."""
    kernel = LinuxKernel(config.paths.kernel_log)
    if inspection_failure := kernel.inspection_failure():
        return trial.with_failure(diagnosis, inspection_failure)
    if obstacle := trial.obstacle(snapshot, config):
        return trial.with_obstacle(diagnosis, obstacle, snapshot)
    try:
        image = trial_image.build()
    except NoAnswerError as error:
        return trial.with_failure(diagnosis, SourceFailure("docker", error.cause, error.fix))
    outcomes: dict[TrialRequest, TrialOutcome] = {}
    for request in trial.requests_to_try(snapshot, config):
        # dockerd goes on with a request whose sender has left.
        with putting_off_interruptions():
            try:
                outcome = outcomes[request] = _try(request, image, snapshot, kernel, config)
            finally:
                left_behind = _clear_away(config)
        if left_behind:
            diagnosis = replace(diagnosis, notes=(*diagnosis.notes, left_behind))
        if left_behind or _hung(outcome):
            break
    return trial.with_outcomes(diagnosis, outcomes, snapshot)


def _try(
    request: TrialRequest,
    image: trial_image.Image,
    snapshot: Snapshot,
    kernel: Kernel,
    config: Config,
) -> TrialOutcome:
    try:
        started = trial_container.start(config.docker, image, request)
        container = _with_access(started, kernel) if isinstance(started, Container) else started
    except NoAnswerError as error:
        return SourceFailure("docker", error.cause, error.fix)
    if not isinstance(container, Container):
        return container
    if image.why_no_python:
        return Started(container, NotTried(image.why_no_python))
    if gpu := trial.own_gpu(container, snapshot):
        return Started(container, trial_cuda.start_cuda(config.docker, container, gpu))
    return Started(container, NotTried("The container did not reach its own GPU alone."))


def _hung(outcome: TrialOutcome) -> bool:
    cuda = outcome.cuda if isinstance(outcome, Started) else None
    return isinstance(cuda, CudaTrial) and cuda.hung


def _with_access(container: Container, kernel: Kernel) -> Container | SourceFailure:
    access = kernel.check_access([container])[container.id]
    if access is None:
        raise trial_container.ended_early()
    if isinstance(access, Unasked):
        return access.failure
    if isinstance(access, SourceFailure):
        return access
    claim = kernel.claim(container) if container.runtime == RUNTIME_NAME else None
    return replace(container, access=access, claim=claim)


def _clear_away(config: Config) -> str:
    """Removes the container and its image, and returns a note for the operator if that fails."""
    try:
        trial_container.clear_away(config.docker)
    except NoAnswerError as error:
        return f"The trial could not clear up, which the next one will do. {error.cause}"
    return ""
