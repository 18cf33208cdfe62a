"""Notes each refusal for the agent, since Docker forgets that of a `docker run --rm` at once."""

import os
import time

from agent.allocation import formats
from agent.gate import bundles
from agent.gate.records import Name

_KEPT = 100


def note(run_folder: str, container_id: str, name: Name, error: str) -> None:
    """Writes a file for one refusal, and deletes the oldest beyond the limit. Raises OSError."""
    folder, now = f"{run_folder}/{formats.REFUSALS_FOLDER}", time.time_ns()
    refusal = formats.Refusal(container_id, name.title, name.service, now / 1e9, error)
    os.makedirs(folder, 0o755, exist_ok=True)
    bundles.write(f"{folder}/{now}.json", formats.dump_refusal(refusal), 0o644)
    for old in sorted(os.listdir(folder))[:-_KEPT]:
        os.unlink(f"{folder}/{old}")
