"""What the agent needs from a node. `host` supplies the real one, and `demo` a simulated one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.config.schema import Config
from agent.host import gate, kernel
from agent.host.docker import client, dockerd
from agent.host.nvidia import nvml, toolkit
from agent.model.setup import GateWrapper, Launch, Toolkit
from agent.model.snapshot import Container, Engine, FailedStart, NvmlReading


class Nvml(Protocol):
    @property
    def is_open(self) -> bool: ...
    @property
    def is_asked(self) -> bool: ...
    def request(self) -> None: ...
    def take(self, wait: float = 0.0) -> NvmlReading | None: ...
    def release(self) -> None: ...
    def close(self) -> None: ...


class Docker(Protocol):
    def engine(self, last: Engine | None = None) -> Engine: ...
    def states(self) -> dict[str, str]: ...
    def inspect(self, container_ids: Sequence[str]) -> dict[str, Container]: ...
    def failed_starts(self, variables: Sequence[str]) -> list[FailedStart]: ...
    def events(self) -> Iterator[str]: ...
    def kill(self, container_id: str) -> None: ...
    def restart_container(self, container_id: str) -> None: ...
    def close(self) -> None: ...


class Dockerd(Protocol):
    def launch(self) -> Launch: ...
    def known_flags(self, launch: Launch) -> frozenset[str]: ...
    def objection(self, launch: Launch, text: str) -> str | None: ...
    def joined_swarm(self, data_root: str) -> bool: ...
    def reload(self, launch: Launch) -> None: ...
    def restart(self, launch: Launch, last_check: Callable[[], None]) -> None: ...


@dataclass(frozen=True)
class Machine:
    nvml: Nvml
    docker: Docker
    dockerd: Dockerd
    kernel: kernel.Kernel
    toolkit: Callable[[str, Launch | None], Toolkit | None]  # takes its runtime's program
    has_wrapper: Callable[[GateWrapper], bool]
    install_wrapper: Callable[[GateWrapper], None]

    def close(self) -> None:
        self.nvml.close()
        self.docker.close()


# Takes the config, and what to call when NVML has an answer ready.
Connect = Callable[[Config, Callable[[], None]], Machine]


def this_machine(config: Config, on_nvml_reply: Callable[[], None] = lambda: None) -> Machine:
    return Machine(
        nvml.NvmlClient(config.nvml.timeout, config.nvml.open_timeout, on_nvml_reply),
        client.DockerClient(config.docker),
        dockerd.DockerdProgram(config.docker),
        kernel.LinuxKernel(config.paths.kernel_log),
        toolkit.ToolkitReader().read,
        gate.has_wrapper,
        gate.install_wrapper,
    )
