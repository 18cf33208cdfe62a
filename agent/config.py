"""The validated config. docs/configuration.md describes each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from agent.allocation.assignment import canonical, is_full_uuid
from agent.durations import parse_duration


def _seconds(value: object) -> float:
    return parse_duration(str(value))


def _period(seconds: float) -> float:
    if not 0.05 <= seconds <= 86400:
        raise ValueError("must be between 50ms and 1d")
    return seconds


def _uuid(value: str) -> str:
    if not is_full_uuid(canonical(value)):
        raise ValueError(
            f"{value!r} is not a full GPU UUID (indexes shift); copy it from `nvidia-smi -L`"
        )
    return canonical(value)


def _kind(value: str) -> str:
    if not re.fullmatch(r"[\w./-]+", value, re.ASCII):
        raise ValueError(f"{value!r} is not a resource kind; write one word, such as NVIDIA-GPU")
    return value


def _absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError(f"{str(path)!r} is not an absolute path")
    return path


def _socket_path(value: object) -> object:
    if isinstance(value, str) and "://" in value.removeprefix("unix://"):
        raise ValueError("must be a local Unix socket, as the agent checks this node's containers")
    return value.removeprefix("unix://") if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(_seconds)]
Period = Annotated[Duration, AfterValidator(_period)]
Uuid = Annotated[str, AfterValidator(_uuid)]
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, data: Any) -> Any:
        """YAML gives null for a section or list whose entries are all commented out."""
        if not isinstance(data, dict):
            return data
        never_null = {
            name
            for name, field in cls.model_fields.items()
            if type(None) not in get_args(field.annotation)
        }
        return {k: v for k, v in data.items() if v is not None or k not in never_null}


class Gpus(Section):
    exclude: tuple[Uuid, ...] = ()


class Advertise(Section):
    write: bool = True
    restart_docker: Literal["never", "when-idle"] = "never"


class Exemption(Section):
    service: str | None = None
    image: str | None = None
    label: str | None = None
    process: str | None = None

    @model_validator(mode="after")
    def _one_pattern(self) -> "Exemption":
        if sum(map(bool, (self.service, self.image, self.label, self.process))) != 1:
            raise ValueError("give each entry exactly one of service, image, label or process")
        return self


class Verify(Section):
    interval: Period = 1.0
    resync: Period = 15.0
    unreserved: Literal["allow", "warn"] = "warn"
    exempt: tuple[Exemption, ...] = ()


class Docker(Section):
    socket: Annotated[AbsolutePath, BeforeValidator(_socket_path)] = Path("/var/run/docker.sock")
    unit: str = "docker.service"
    daemon_json: AbsolutePath | None = None
    timeout: Period = 5.0


class Nvml(Section):
    timeout: Period = 10.0
    open_timeout: Period = 30.0


class Paths(Section):
    state: AbsolutePath = Path("/var/lib/swarm-gpu-agent")
    run: AbsolutePath = Path("/run/swarm-gpu-agent")


class Config(Section):
    resource_kind: Annotated[str, AfterValidator(_kind)] | None = None
    gpus: Gpus = Gpus()
    advertise: Advertise = Advertise()
    verify: Verify = Verify()
    docker: Docker = Docker()
    nvml: Nvml = Nvml()
    paths: Paths = Paths()
