"""Carries out the steps that involve dockerd itself: its check of a file, a reload, a restart."""

from collections.abc import Callable

import tenacity

from agent.host.docker import daemon_json
from agent.host.machine import Machine
from agent.model.plan import CheckStart, ReloadDockerd, RestartDockerd
from agent.observe.would_start import obstacles_to_start
from agent.util.errors import AgentError

_RELOAD_TIMEOUT = 15.0


class NotIdleError(AgentError):
    """Signals that a restart was called off because the node is no longer idle."""

    def __init__(self) -> None:
        super().__init__("dockerd was not restarted, as the node is no longer idle.", "Try again.")


def check_start(machine: Machine, step: CheckStart) -> None:
    """Raises AgentError if dockerd would not start with the step's daemon.json."""
    if causes := obstacles_to_start(machine.dockerd, step.launch, step.file, step.engine):
        raise AgentError(
            f"dockerd would not start with {step.file.path}, so it was left as it is. "
            + " ".join(causes),
            f"Correct that, then run `swarm-gpu-agent {step.command}`.",
        )


def reload(machine: Machine, step: ReloadDockerd) -> None:
    """Reloads dockerd, and waits until it reports the step's default runtime."""
    wanted = step.default_runtime
    machine.dockerd.reload(step.launch)
    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda engine: engine.default_runtime != wanted),
        wait=tenacity.wait_fixed(0.1),
        stop=tenacity.stop_after_delay(_RELOAD_TIMEOUT),
    )
    try:
        attempts(machine.docker.engine)
    except tenacity.RetryError:
        cause = f"dockerd was reloaded, but did not make {wanted} its default runtime."
        raise AgentError(cause, "See dockerd's log for the reason.") from None


def restart(machine: Machine, step: RestartDockerd, last_check: Callable[[], None]) -> None:
    """Restarts dockerd, and rolls daemon.json back if that fails.

    `last_check` runs just before the restart, and may raise to call it off. Whatever fails once
    dockerd is down, it is started again, and the error says whether it is running.
    """
    has_begun = False

    def begin() -> None:
        nonlocal has_begun
        last_check()
        if step.relabels is not None:
            daemon_json.replace(step.relabels, step.file, keep_old_at=None)
        has_begun = True

    try:
        machine.dockerd.restart(step.launch, begin)
    except AgentError as failure:
        if not has_begun:
            raise
        undone, fix = _roll_back(step), failure.fix
        try:
            machine.dockerd.restart(step.launch, lambda: None)
            state = "dockerd is running again"
        except AgentError:
            state = "dockerd is still DOWN"
            fix += f" Mend {step.file.path}, then start Docker."
        raise AgentError(f"{failure.cause} {undone}, and {state}.", fix) from None
    finally:
        machine.docker.close()


def _roll_back(step: RestartDockerd) -> str:
    """Restores the previous daemon.json if it can, and says what became of the file."""
    path = step.file.path
    if step.rollback is None:
        return f"{path} was left as it is, since no sound backup holds its other settings"
    rejected = daemon_json.rejected_path(path)
    try:
        daemon_json.replace(step.file, step.rollback, keep_old_at=rejected)
    except AgentError as error:
        return f"The previous {path.name} could not be restored ({error.cause.rstrip('.')})"
    return f"The previous {path.name} was restored (the new one is kept as {rejected})"
