"""Reports a GPU service that asks for shared memory in ways that only Compose honours."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from agent.model.phrases import listing
from agent.stack.records import Line, StackFinding, StackService
from agent.stack.rules import advice
from agent.stack.rules.intent import holds_gpu
from agent.stack.rules.kinds import Kinds
from agent.stack.rules.overlay import last_set, mounts_of
from agent.stack.rules.parse import size_in_bytes, whole_number
from agent.stack.rules.unreserved import unreserved

_SHM = "/dev/shm"
_DOCKERS_SIZE = 64 * 2**20
_ADVISED_SIZE = 8 * 2**30  # where the service names none


class _Wish(NamedTuple):
    line: Line
    key: str
    size: int | None


def ignored_shm(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    """Warns if Swarm drops the keys that enlarge /dev/shm, and no mount makes up for them."""
    wishes = sorted(
        (wish for wish in _wishes(service) if wish.size is None or wish.size > _DOCKERS_SIZE),
        key=lambda wish: wish.line,
    )
    if not wishes or _has_large_mount(service):
        return
    if not holds_gpu(service, kinds) and not any(unreserved(service, kinds)):
        return
    keys = listing(list(dict.fromkeys(wish.key for wish in wishes)))
    size = max((wish.size for wish in wishes if wish.size), default=_ADVISED_SIZE)
    yield StackFinding(
        "shm-ignored",
        "warning",
        service.name,
        wishes[0].line,
        f"Swarm drops {keys}, so {_SHM} stays at the node's default, usually 64 MB. "
        "Data loaders and NCCL die when that is full.",
        "Mount it under `volumes`, with its size in bytes. What is used counts as task memory:",
        advice.mount_tmpfs(_SHM, size),
    )


def _wishes(service: StackService) -> Iterator[_Wish]:
    if (size := last_set(service.layers, "shm_size")).exists:
        yield _Wish(size.line, "`shm_size`", size_in_bytes(size.text))
    if (ipc := last_set(service.layers, "ipc")).text == "host":
        yield _Wish(ipc.line, "`ipc: host`", None)
    for layer in service.layers:
        for entry in layer.at("tmpfs").items or [layer.at("tmpfs")]:
            target, _, options = entry.text.partition(":")
            if posixpath.normpath(target) == _SHM:
                named = re.search(r"\bsize=([^,]*)", options)
                yield _Wish(entry.line, "the `tmpfs` key", named and size_in_bytes(named[1]))


def _has_large_mount(service: StackService) -> bool:
    mounts = mounts_of(service)
    if _SHM not in mounts:
        return "/dev" in mounts  # the node's own brings its /dev/shm along
    # A tmpfs with no size may take half of the node's memory.
    size = whole_number(mounts[_SHM].at("tmpfs", "size"))
    return not size or size > _DOCKERS_SIZE
