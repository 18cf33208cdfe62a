"""Wraps NVML calls, according to how much of a failure each kind may pass over."""

from collections.abc import Callable
from typing import Any

import pynvml

NOT_OFFERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

Record = dict[str, Any]


class UnusableError(Exception):
    """Reports that a call succeeded, but that its answer makes no sense."""


def optional(query: Callable[[], Any]) -> Any:
    """Returns a query's answer, or None where this GPU or driver has no such thing."""
    try:
        return query()
    except UnicodeDecodeError:
        return None
    except pynvml.NVMLError as error:
        if error.value in NOT_OFFERED:
            return None
        raise


def hint(query: Callable[..., Any], *arguments: Any) -> Any:
    """Returns a query's answer, or None on any NVML error.

    It is for topology and load, which must never spoil a reading.
    """
    try:
        return query(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None
