"""What the agent needs from a node. `host` supplies the real one, and `demo` a simulated one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.config import Config
from agent.host import docker, dockerd, kernel, nvml, toolkit
from agent.model import Access, Container, Engine, Gap, Launch, NvmlReading, Process, Toolkit


class Nvml(Protocol):
    def request(self) -> None: ...
    def take(self, wait: float = 0.0) -> NvmlReading | None: ...
    def release(self) -> None: ...
    def close(self) -> None: ...


class Docker(Protocol):
    def engine(self) -> Engine: ...
    def states(self) -> dict[str, str]: ...
    def inspect(self, container_id: str) -> Container | None: ...
    def events(self) -> Iterator[str]: ...
    def close(self) -> None: ...


class Dockerd(Protocol):
    def launch(self) -> Launch: ...
    def known_flags(self, launch: Launch) -> frozenset[str]: ...
    def objection(self, launch: Launch, text: str) -> str | None: ...
    def joined_swarm(self, data_root: str) -> bool: ...
    def restart(self, launch: Launch) -> None: ...


class Kernel(Protocol):
    def hostname(self) -> str: ...
    def blindness(self) -> Gap | None: ...
    def is_alive(self, pid: int) -> bool: ...
    def process(self, pid: int) -> Process | None: ...
    def check_access(
        self, containers: Sequence[Container]
    ) -> Mapping[str, Access | Gap | None]: ...


@dataclass(frozen=True)
class Machine:
    nvml: Nvml
    docker: Docker
    dockerd: Dockerd
    kernel: Kernel
    toolkit: Callable[[], Toolkit | None]

    def close(self) -> None:
        self.nvml.close()
        self.docker.close()


# Takes the config, and what to call when NVML has an answer ready.
Connect = Callable[[Config, Callable[[], None]], Machine]


def this_machine(config: Config, on_nvml_reply: Callable[[], None] = lambda: None) -> Machine:
    return Machine(
        nvml.NvmlClient(config.nvml.timeout, config.nvml.open_timeout, on_nvml_reply),
        docker.DockerClient(config.docker),
        dockerd.Dockerd(config.docker),
        kernel.LinuxKernel(),
        toolkit.ToolkitReader().read,
    )
