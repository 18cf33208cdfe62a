"""Defines errors that name their cause and their fix, and the exit codes they lead to."""

from enum import IntEnum


class Exit(IntEnum):
    """Lists the exit codes that all commands share."""

    OK = 0
    FAILED = 1
    USAGE = 2
    UNKNOWN = 3
    BAD_CONFIG = 78
    NOT_THE_JOBS = 125  # for `run` and `wait`, whose other codes are the job's


class AgentError(Exception):
    """Means that the work failed, and carries the cause and the fix to show the operator."""

    exit_code = Exit.FAILED

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause = cause
        self.fix = fix


class NoAnswerError(AgentError):
    """Means that an outside system could not be asked, so nothing is known either way."""

    exit_code = Exit.UNKNOWN


class DockerStoppedError(NoAnswerError):
    """Means that no dockerd is there, as opposed to one that does not answer."""


class ConfigError(AgentError):
    """Means that the agent's config cannot be used."""

    exit_code = Exit.BAD_CONFIG
