"""Waiting on a condition, so that no test depends on how fast the machine is."""

import time

FIRST_PAUSE = 0.01
LONGEST_PAUSE = 0.1


def wait_for(condition, what, timeout=30):
    """Return the first truthy value of `condition()`. `what` completes "waiting for ..."."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = FIRST_PAUSE
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise AssertionError(
                f"gave up after {timeout} s waiting for {what}; last saw {value!r}"
            )
        time.sleep(pause)
        pause = min(pause * 1.5, LONGEST_PAUSE)
    return value
