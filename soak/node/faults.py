"""The faults. Each is injected, shown to have struck, and lifted, while the tasks churn on."""

import contextlib
import ctypes
import dataclasses
import errno
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rig import cpu_and_memory
from rig.driver import FakeGpu
from rig.pids import process_in
from soak.node import episodes
from soak.node.cast import Cast
from soak.node.daemon_json import KEY
from soak.node.stage import DISKS, SETTINGS, STATE, TEMPORARY, Stage
from soak.node.truth import Subject

NO_DOCKER, NO_NVML = "evidence-missing:docker", "evidence-missing:nvml"
NO_ACCESS, NO_FLAGS = "evidence-missing:access", "evidence-missing:dockerd-config"
PENDING, NOT_RECORDING = "restart-pending:dockerd", "books-failing:books"
_DOCKERD_EVENT_BUFFER, _DOCKERD_SEND_TIMEOUT = 1024, 0.1
_PIDFD_GETFD = 438

Inject = Callable[[Cast, random.Random], None]


@dataclasses.dataclass(frozen=True)
class Fault:
    name: str
    inject: Inject
    explains: tuple[str, ...] = ()
    spoils_kills: bool = False
    ends_containers: bool = False


def stray(cast: Cast) -> Subject:
    """A task that takes Docker, the access check and NVML to see through, and is not killed."""
    (task,) = cast.tasks(extra=cast.stage.spare)
    cast.compute(task, [*task.assigned, cast.stage.spare])
    return task


def _notices(stage: Stage, key: str) -> None:
    stage.demand(lambda: key in stage.journal.open_findings(), key)


@contextlib.contextmanager
def _stopped(process: subprocess.Popen[str]) -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def restart_dockerd(cast: Cast, _chance: random.Random) -> None:
    cast.expect(stray(cast))
    cast.stage.node.restart_docker()


def stop_dockerd(cast: Cast, _chance: random.Random) -> None:
    cast.expect(stray(cast))
    send = ("systemctl", "kill", "--kill-whom=main", "docker.service", "--signal")
    cast.stage.node.run(*send, "STOP")
    try:
        _notices(cast.stage, NO_DOCKER)
    finally:
        cast.stage.node.run(*send, "CONT")


def cut_events(cast: Cast, _chance: random.Random) -> None:
    """Shuts down the agent's connections to dockerd; the second time, a start falls in the gap."""
    stage = cast.stage
    stage.demand(lambda: _cut_connections(stage.agent.pid), "a connection to cut")
    with _stopped(stage.agent):
        _cut_connections(stage.agent.pid)
        task = stray(cast)
    cast.expect(task)


def _cut_connections(pid: int) -> int:
    cut, process = 0, os.pidfd_open(pid)
    for number in map(int, os.listdir(f"/proc/{pid}/fd")):
        if (copy := ctypes.CDLL(None).syscall(_PIDFD_GETFD, process, number, 0)) < 0:
            continue
        if not os.readlink(f"/proc/self/fd/{copy}").startswith("socket:"):
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as connection, contextlib.suppress(OSError):
            if str(connection.getpeername()).endswith("docker.sock"):
                connection.shutdown(socket.SHUT_RDWR)
                cut += 1
    os.close(process)
    return cut


def overflow_events(cast: Cast, _chance: random.Random) -> None:
    """dockerd drops the events for which a reader has had no room within a tenth of a second."""
    noisy = cast.container(labels={"ballast": "." * 2**14})  # soon fills the socket's own buffer
    with _stopped(cast.stage.agent):
        sent = dropped = 0
        while dropped < 5:
            if sent > 2 * _DOCKERD_EVENT_BUFFER:
                raise TimeoutError("the event stream did not overflow")
            sent, start = sent + 1, time.monotonic()
            cast.api.rename(noisy.id, f"{noisy.name}-{sent}")
            was_held = time.monotonic() - start >= _DOCKERD_SEND_TIMEOUT
            dropped = dropped + 1 if was_held and sent > _DOCKERD_EVENT_BUFFER + 16 else 0
        task = stray(cast)
    cast.expect(task)


def _die_writing(stage: Stage, folder: str, content: str, provoke: Callable[[], object]) -> None:
    with stage.meddler.tearing_write(folder, content):
        provoke()
        stage.demand(lambda: stage.agent.poll() is not None, f"a write to {folder}")
    stage.agent.kill()
    stage.agent.wait()
    stage.start_agent()


def kill_writing_state(cast: Cast, _chance: random.Random) -> None:
    _die_writing(cast.stage, STATE, "version", lambda: stray(cast))


def kill_writing_daemon_json(cast: Cast, _chance: random.Random) -> None:
    stage = cast.stage
    stage.reload_agent()
    _die_writing(stage, SETTINGS, KEY, lambda: _drop_gpus(stage))
    _advertises_again(stage)


def _drop_gpus(stage: Stage) -> None:
    with stage.daemon_json.rewriting(in_place=False):
        pass


def _advertises_again(stage: Stage) -> None:
    stage.demand(stage.daemon_json.has_gpus, "the GPUs to be back in daemon.json")


def rewrite_daemon_json(cast: Cast, _chance: random.Random) -> None:
    stage = cast.stage
    stage.reload_agent()  # or, after three rewrites, it would leave the file to the other tool
    _drop_gpus(stage)
    _advertises_again(stage)
    with stage.daemon_json.rewriting(in_place=True):
        _notices(stage, PENDING)
        cast.expect(stray(cast))
    _advertises_again(stage)


@contextlib.contextmanager
def _healed_afterwards(stage: Stage) -> Iterator[None]:
    try:
        yield
    finally:
        with stage.driver() as driver:
            driver.heal()


def hang_nvml(cast: Cast, chance: random.Random) -> None:
    stage = cast.stage
    cast.expect(stray(cast))
    with _healed_afterwards(stage):
        with stage.driver() as driver:
            driver.hang(chance.choice(["count", "uuid", "compute"]))
        _notices(stage, NO_NVML)
        (task,) = cast.tasks(extra=stage.spare)
        cast.expect(task)  # reach is judged without NVML


def crash_nvml(cast: Cast, _chance: random.Random) -> None:
    """Once between two calls, and once in the middle of one."""
    stage = cast.stage

    def crash() -> bool:
        for child in cpu_and_memory.children(stage.agent.pid):
            with contextlib.suppress(*cpu_and_memory.GONE):
                if "libnvidia-ml" in Path(f"/proc/{child}/maps").read_text():
                    os.kill(child, signal.SIGSEGV)
                    return True
        return False

    cast.expect(stray(cast))
    stage.demand(crash, "a process with NVML open")
    cast.expect(stray(cast))
    with _healed_afterwards(stage):
        with stage.driver() as driver:
            driver.hang("compute")
        stage.demand(lambda: crash() and NO_NVML in stage.journal.open_findings(), NO_NVML)


def garble_nvml(cast: Cast, chance: random.Random) -> None:
    """Impossible PIDs, a PID that nobody has, a code that NVML lacks, and mangled UUIDs."""
    stage, gpus = cast.stage, cast.stage.node.driver.gpus
    task = stray(cast)
    cast.expect(task)
    index = stage.gpus.index(*task.assigned)
    impossible, unused = chance.choice([-1, 2**31 - 1]), 2**22 - 1

    def with_uuid(uuid: str) -> list[FakeGpu]:
        return [*gpus[:index], dataclasses.replace(gpus[index], uuid=uuid), *gpus[index + 1 :]]

    for garble in (
        lambda driver: driver.add_process(index, impossible, linger=True),
        lambda driver: driver.add_process(index, unused, linger=True),
        lambda driver: driver.fail("compute", 31337, index),
        lambda driver: driver.set_gpus(with_uuid(chance.choice(["\x01\x7f?", "0" * 40]))),
        lambda driver: driver.set_gpus(with_uuid(gpus[index].uuid[:20])),
    ):
        with stage.driver() as driver:
            garble(driver)
        _notices(stage, NO_NVML)
        with stage.driver() as driver:
            driver.set_gpus(gpus)
            driver.heal()
            driver.clear_processes(impossible)
            driver.clear_processes(unused)
        stage.demand(lambda: NO_NVML not in stage.journal.open_findings(), "NVML to be believed")


def _on_a_bad_disk(cast: Cast, spoil: Callable[[], None], mend: Callable[[], None]) -> None:
    """The agent has daemon.json to put right and an offender to record, and can do neither."""
    stage = cast.stage
    stage.reload_agent()
    with _stopped(stage.agent):
        _drop_gpus(stage)
        spoil()
    now = time.monotonic()
    try:
        (task,) = cast.tasks(extra=stage.spare)
        cast.condemn(task)
        cast.compute(task, [stage.spare])
        cast.expect(task)
        for event in ("advertise_failed", "restart_state_failed"):
            stage.demand(lambda event=event: stage.journal.since(now, event), event)
    finally:
        mend()
    cast.expect_kill(task)
    stage.reload_agent()  # by itself, it tries again only after five minutes
    _advertises_again(stage)


def fill_disk(cast: Cast, _chance: random.Random) -> None:
    ballast = [cast.stage.root / folder.lstrip("/") / "ballast" for folder in DISKS]

    def fill() -> None:
        for path in ballast:
            try:
                path.write_bytes(bytes(2**23))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def empty() -> None:
        for path in ballast:
            path.unlink(missing_ok=True)

    _on_a_bad_disk(cast, fill, empty)


def make_disk_read_only(cast: Cast, _chance: random.Random) -> None:
    stage = cast.stage

    def remount(mode: str) -> None:
        for folder in (STATE, SETTINGS, TEMPORARY):
            command = ("mount", "-o", f"remount,{mode}", folder)
            while stage.node.run(*command, check=False).returncode:  # it has a file open to write
                stage.agent.send_signal(signal.SIGCONT)
                time.sleep(0.01)
                stage.agent.send_signal(signal.SIGSTOP)

    _on_a_bad_disk(cast, lambda: remount("ro"), lambda: remount("rw"))


def step_clock(cast: Cast, chance: random.Random) -> None:
    """Forward and then back, with an offender to find and kill on time after each step."""
    seconds = chance.choice([600, 3600, 40 * 86400])
    for step in (seconds, -seconds):
        cast.stage.meddler.step_clock(step)
        episodes.offender(cast, chance)


def reuse_pids(cast: Cast, _chance: random.Random) -> None:
    """Between two looks, a PID passes from one task's process to another's, on another GPU."""
    stage, node = cast.stage, cast.stage.node
    first, second, third = cast.tasks(3)
    cast.compute(third, third.assigned)
    with contextlib.ExitStack() as processes:
        pid = processes.enter_context(process_in(node, first.id))
        cast.compute(first, first.assigned, pid)
        cast.expect(stray(cast))  # by now, the agent has traced both
        with _stopped(stage.agent):
            cast.stop_computing(pid)
            processes.close()
            processes.enter_context(process_in(node, second.id, pid))
            cast.compute(second, second.assigned, pid)
            cast.end(third)  # its own PID goes to a process that uses no GPU
            processes.enter_context(process_in(node, second.id, third.pid))
        cast.expect(stray(cast))
        cast.stop_computing(pid)


def _in_mid_check(cast: Cast, act: Callable[[Subject], None]) -> Subject:
    (task,) = cast.tasks()
    cast.compute(task, task.assigned)
    with cast.stage.meddler.halting_in(task.id) as has_halted:
        cast.stage.demand(has_halted, "an access check")
        act(task)
    return task


def pause_in_mid_check(cast: Cast, _chance: random.Random) -> None:
    task = _in_mid_check(cast, cast.pause)
    cast.expect(stray(cast))
    cast.unpause(task)


def exit_in_mid_check(cast: Cast, _chance: random.Random) -> None:
    _in_mid_check(cast, cast.terminate)


def _is_heard_again(cast: Cast, since: float) -> None:
    stage = cast.stage
    stage.demand(lambda: stage.journal.since(since, "delivery_recovered"), "delivery_recovered")
    stage.forget_deliveries()
    task = stray(cast)
    stage.demand(lambda: stage.was_delivered(task.id), "a new finding to reach the webhook")
    cast.expect(task)


def _goes_unheard(cast: Cast, since: float) -> None:
    cast.expect(stray(cast))
    cast.stage.demand(lambda: cast.stage.journal.since(since, "delivery_failed"), "delivery_failed")


def kill_receiver(cast: Cast, _chance: random.Random) -> None:
    now = time.monotonic()
    cast.stage.receiver.kill()
    cast.stage.receiver.wait()
    _goes_unheard(cast, now)
    cast.stage.start_receiver()
    _is_heard_again(cast, now)


def stall_receiver(cast: Cast, _chance: random.Random) -> None:
    now = time.monotonic()
    with _stopped(cast.stage.receiver):
        _goes_unheard(cast, now)
    _is_heard_again(cast, now)


# These give the agent a new process, which would hide a leak. It cannot check a task that
# is paused at its start.
DEADLY = (
    Fault("agent killed writing its state", kill_writing_state, (NO_ACCESS,), spoils_kills=True),
    Fault("agent killed writing daemon.json", kill_writing_daemon_json, (PENDING, NO_ACCESS), True),
)
SURVIVABLE = (
    Fault("dockerd restarted", restart_dockerd, (NO_DOCKER, NO_FLAGS), True, ends_containers=True),
    Fault("dockerd stopped by SIGSTOP", stop_dockerd, (NO_DOCKER,), spoils_kills=True),
    Fault("event stream cut", cut_events, (NO_DOCKER,), spoils_kills=True),
    Fault("event stream overflowed", overflow_events, spoils_kills=True),
    Fault("NVML hung", hang_nvml, (NO_NVML,)),
    Fault("NVML crashed", crash_nvml, (NO_NVML,)),
    Fault("NVML returned garbage", garble_nvml, (NO_NVML,)),
    Fault("disk full", fill_disk, (PENDING, NOT_RECORDING)),
    Fault("disk read-only", make_disk_read_only, (PENDING, NOT_RECORDING)),
    Fault("clock stepped", step_clock),
    Fault("PIDs reused", reuse_pids, (NO_ACCESS,), spoils_kills=True),
    Fault("container paused in mid-check", pause_in_mid_check, (NO_ACCESS,)),
    Fault("container exited in mid-check", exit_in_mid_check),
    Fault("receivers dead", kill_receiver),
    Fault("receivers slow", stall_receiver),
    Fault("daemon.json rewritten", rewrite_daemon_json, (PENDING,)),
)
FAULTS = DEADLY + SURVIVABLE
