"""Defines what the agent needs from a node. `host` supplies the real one, `demo` a simulation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.config.schema import Config
from agent.host import gate, kernel
from agent.host.docker import client, dockerd
from agent.host.nvidia import nvml, toolkit
from agent.host.nvidia.cuda import Probe, StartProbe
from agent.model.setup import GateWrapper, Launch, Toolkit
from agent.model.snapshot import Container, Crash, Engine, FailedStart, NvmlReading


class Nvml(Protocol):
    """Reads the GPUs without blocking: `request` asks for a reading, and `take` collects it."""

    @property
    def is_open(self) -> bool:
        """Tells whether NVML is open, or is still closing."""

    @property
    def is_asked(self) -> bool:
        """Tells whether an answer is still due."""

    def request(self, *, with_health: bool = False) -> None:
        """Asks for a reading, unless one is already due. Opens NVML if it is closed."""

    def take(self, wait: float = 0.0) -> NvmlReading | None:
        """Returns the requested reading, or None if there is none after `wait` seconds."""

    def release(self) -> None:
        """Closes NVML, unless an answer is still due."""

    def close(self) -> None:
        """Closes NVML, and abandons any open request."""


class Docker(Protocol):
    """Reads and acts on this node's containers, through the Docker API."""

    def engine(self, last: Engine | None = None) -> Engine:
        """Returns the running dockerd's settings, or `last` while a manager awaits a leader."""

    def states(self) -> dict[str, str]:
        """Returns the state of each live container, by id."""

    def inspect(self, container_ids: Sequence[str]) -> dict[str, Container]:
        """Returns those of the containers that are running or paused, by id."""

    def failed_starts(self, variables: Sequence[str]) -> list[FailedStart]:
        """Lists recent GPU containers that did not start. `variables` are Swarm's for GPUs."""

    def crashes(self, variables: Sequence[str], ended: Sequence[str] = ()) -> list[Crash]:
        """Lists the crashed GPU tasks among `ended`, or else those that `failed_starts` passed."""

    def stopped_services(self) -> set[str]:
        """Returns the services of the containers that `failed_starts` last passed."""

    def events(self) -> Iterator[str]:
        """Subscribes at once, then yields the id of each container that changes."""

    def kill(self, container_id: str) -> None:
        """Sends SIGKILL to a container."""

    def restart_container(self, container_id: str) -> None:
        """Restarts a container, which gets its own stop timeout."""

    def close(self) -> None:
        """Closes the connection. A later call opens a new one."""


class Dockerd(Protocol):
    """Inspects and controls the dockerd program, without the Docker API."""

    def launch(self) -> Launch:
        """Returns how dockerd will start next: its program, flags and config file."""

    def known_flags(self, launch: Launch) -> frozenset[str]:
        """Returns the flags that this dockerd accepts, or none if it is not installed."""

    def objection(self, launch: Launch, text: str) -> str | None:
        """Returns dockerd's reason to reject `text` as its daemon.json, or None."""

    def joined_swarm(self, data_root: str) -> bool:
        """Tells whether the node has joined a swarm, even while dockerd is stopped."""

    def reload(self, launch: Launch) -> None:
        """Has the running dockerd read its config file again."""

    def restart(self, launch: Launch, last_check: Callable[[], None]) -> None:
        """Restarts dockerd. `last_check` runs just before, and may raise to prevent it."""


@dataclass(frozen=True)
class Machine:
    """Holds one adapter for each outside system of a node."""

    nvml: Nvml
    docker: Docker
    dockerd: Dockerd
    kernel: kernel.Kernel
    toolkit: Callable[[str, Launch | None], Toolkit | None]  # takes its runtime's program
    has_wrapper: Callable[[GateWrapper], bool]
    install_wrapper: Callable[[GateWrapper], None]
    cuda: StartProbe | None = None  # a simulated node has none

    def close(self) -> None:
        """Closes NVML and the connection to Docker."""
        self.nvml.close()
        self.docker.close()


# Takes the config, and what to call when NVML has an answer ready.
Connect = Callable[[Config, Callable[[], None]], Machine]


def this_machine(config: Config, on_nvml_reply: Callable[[], None] = lambda: None) -> Machine:
    """Returns the adapters for the real node. They connect only when they are first used."""
    return Machine(
        nvml.NvmlClient(config.nvml.timeout, config.nvml.open_timeout, on_nvml_reply),
        client.DockerClient(config.docker),
        dockerd.DockerdProgram(config.docker),
        kernel.LinuxKernel(config.paths.kernel_log),
        toolkit.ToolkitReader().read,
        gate.has_wrapper,
        gate.install_wrapper,
        Probe,
    )
