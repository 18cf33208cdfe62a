"""Judges GPU tasks that start and then fail: which services loop, and which GPU is suspect."""

import shlex
from collections.abc import Iterator, Sequence

from agent.model.assessment import Finding
from agent.model.findings import new_finding
from agent.model.phrases import listing, name_gpus
from agent.model.snapshot import Crash, Snapshot

CRASHES_OF_A_LOOP = 3


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    """Yields `crash-looping` for each service whose tasks have failed thrice in ten minutes."""
    suspects = _suspects(snapshot)
    for service, crashes in _loops(snapshot).items():
        message = (
            f"Tasks of {service} start and then fail: {len(crashes)} times in ten minutes, last "
            f"with exit code {crashes[-1].exit_code}."
        )
        fix = f"Read their output on a manager: `docker service logs {shlex.quote(service)}`."
        cause, gpus = "", [gpu for gpu, services in suspects.items() if service in services]
        if killed := sum(crash.is_out_of_memory for crash in crashes):
            cause = "out-of-memory"
            message += f" The kernel killed a process in {killed} of them, as it ran out of memory."
            fix += " Raise the service's memory limit, or have it use less."
        elif gpus:
            cause = "one-gpu"
            message += f" {_suspicion(gpus[0], suspects[gpus[0]], snapshot)}"
            fix += " If it blames the GPU, cordon that."
        yield new_finding(
            "crash-looping", service, message, fix, service=service, gpus=gpus, cause=cause
        )


def notes(snapshot: Snapshot) -> Iterator[str]:
    """Tells of a GPU on which different services fail, where none of them loops."""
    loops = _loops(snapshot)
    for gpu, services in _suspects(snapshot).items():
        if loops.keys().isdisjoint(services):
            yield _suspicion(gpu, services, snapshot)


def _by_service(crashes: Sequence[Crash]) -> dict[str, list[Crash]]:
    groups: dict[str, list[Crash]] = {}
    for crash in crashes:
        groups.setdefault(crash.service, []).append(crash)
    return groups


def _loops(snapshot: Snapshot) -> dict[str, list[Crash]]:
    groups = _by_service([crash for crash in snapshot.crashes if not crash.is_service_gone])
    return {key: group for key, group in groups.items() if len(group) >= CRASHES_OF_A_LOOP}


def _suspects(snapshot: Snapshot) -> dict[str, list[str]]:
    """Finds each GPU on which several services have failed, and on no other. It gives them too."""
    if len(snapshot.gpus) < 2:
        return {}
    by_gpu: dict[str, dict[str, int]] = {}
    for service, crashes in _by_service(snapshot.crashes).items():
        common = set.intersection(*(set(crash.gpus) for crash in crashes))
        if len(common) == 1 and not any(crash.is_out_of_memory for crash in crashes):
            by_gpu.setdefault(common.pop(), {})[service] = len(crashes)
    return {
        gpu: sorted(counts)
        for gpu, counts in by_gpu.items()
        if len(counts) > 1 and sum(counts.values()) >= CRASHES_OF_A_LOOP
    }


def _suspicion(gpu: str, services: Sequence[str], snapshot: Snapshot) -> str:
    return (
        f"{listing(services)} have failed on {name_gpus([gpu], snapshot.gpus)} and on no other GPU "
        "here, so that GPU may be the cause."
    )
