"""Names systemd's units and places in files. `status` needs these, and nothing of `setup.py`."""

from dataclasses import dataclass
from pathlib import Path

DAEMON_UNIT = "swarm-gpu-agent.service"
SYNC_UNIT = "swarm-gpu-agent-sync.service"
SNAP_UNIT = "snap.docker.dockerd.service"
UNITS_FOLDER = Path("/etc/systemd/system")
# systemd shows a loaded unit's variables, so this one tells which version it has in memory.
UNIT_DIGEST = "SWARM_GPU_AGENT_UNIT"


@dataclass(frozen=True)
class FileLocation:
    """Points to a file, and to a line in it if that is known."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file
