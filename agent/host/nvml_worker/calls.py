"""How much of a failure each kind of NVML call may pass over."""

from collections.abc import Callable
from typing import Any

import pynvml

NOT_OFFERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

Record = dict[str, Any]


class UnusableError(Exception):
    """A call succeeded, but its answer makes no sense."""


def optional(query: Callable[[], Any]) -> Any:
    """None where this GPU or driver has no such thing."""
    try:
        return query()
    except UnicodeDecodeError:
        return None
    except pynvml.NVMLError as error:
        if error.value in NOT_OFFERED:
            return None
        raise


def hint(query: Callable[..., Any], *arguments: Any) -> Any:
    """None on any error: for topology and load, which must never spoil a reading."""
    try:
        return query(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None
