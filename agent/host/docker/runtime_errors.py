"""Takes a container's secrets out of a runtime's error, which quotes what it objects to."""

import json
import re
from collections.abc import Mapping

from agent.allocation.assignment import VARIABLE_PREFIX
from agent.allocation.request import LEASE

_GPU_VARIABLE = re.compile(
    rf"{VARIABLE_PREFIX}.*|{LEASE}\w*|(NVIDIA|CUDA)_VISIBLE_DEVICES|CUDA_VERSION|NVIDIA_REQUIRE_\w+"
)
_SHORTEST_SECRET = 6
_PLAIN_WORD = re.compile(r"[a-z]{1,12}")


def without_secrets(error: str, environment: Mapping[str, str], program: str = "") -> str:
    """Returns the error with "..." for the container's variables' values and its arguments.

    GPU variables and short values stay. `program` is the first word of the container's command,
    which by a common slip can be the whole of it.
    """
    _, space, arguments = program.partition(" ")
    values = [value for name, value in environment.items() if not _GPU_VARIABLE.fullmatch(name)]
    secrets = [value for value in values if len(value) >= _SHORTEST_SECRET]
    for secret in sorted(secrets + ([arguments] if space else []), key=len, reverse=True):
        for form in filter(None, (json.dumps(secret, ensure_ascii=False)[1:-1], secret)):
            # A value such as "version" must not garble the runtime's own sentences.
            where = r'(?<=["=])' if _PLAIN_WORD.fullmatch(form) else ""
            error = re.sub(where + re.escape(form), "...", error)
    return error
