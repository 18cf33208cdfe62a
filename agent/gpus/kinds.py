"""The one kind that each GPU belongs under, by the rules of `gpus.kinds`."""

import re
from fnmatch import fnmatchcase

from agent.config.schema import Config, KindRule
from agent.model.snapshot import Gpu

_BRAND = re.compile(r"^((nvidia|tesla|geforce) )+")


def kind_of(gpu: Gpu, default_kind: str, config: Config) -> str:
    return kind_by_rule(gpu, config) or (gpu.mig and config.mig.resource_kind) or default_kind


def kind_by_rule(gpu: Gpu, config: Config) -> str | None:
    """That of the first rule that matches."""
    return next((kind for kind, rule in config.gpus.kinds.items() if matches(gpu, rule)), None)


def matches(gpu: Gpu, rule: KindRule) -> bool:
    """Whoever names a model expects a whole GPU, unless they say how much of one will do."""
    if gpu.mig and rule.mig_profile is None and rule.min_memory is None:
        return False
    if rule.model is not None and not is_model(model_of(gpu), rule.model):
        return False
    if rule.mig_profile is not None and not _has_profile(gpu, rule.mig_profile):
        return False
    if rule.min_memory is None:
        return True
    return gpu.memory_bytes is not None and gpu.memory_bytes >= rule.min_memory


def model_of(gpu: Gpu) -> str:
    """For a MIG instance, that of its GPU."""
    return gpu.name.partition(" MIG ")[0]


def is_model(name: str, pattern: str) -> bool:
    """In any case, with or without the brand. Plain text is whole words, so L4 is no L40S."""
    name, pattern = _plain(name), _plain(pattern)
    if not name:
        return False
    if re.search(r"[*?\[]", pattern):
        return fnmatchcase(name, pattern) or fnmatchcase(_unbranded(name), _unbranded(pattern))
    return f" {_unbranded(pattern)} ".replace("-", " ") in f" {name} ".replace("-", " ")


def _has_profile(gpu: Gpu, pattern: str) -> bool:
    profile = _plain(gpu.name.partition(" MIG ")[2])
    return gpu.mig is not None and fnmatchcase(profile, _plain(pattern).removeprefix("mig "))


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _unbranded(text: str) -> str:
    return _BRAND.sub("", text)
