"""Tracing NVML's PIDs, on a kernel that has only what a test puts in it."""

from dataclasses import replace
from types import SimpleNamespace

from agent.model.snapshot import NvmlReading, Process
from agent.observe.gpu_users import GpuUsers
from rig.scenes import GPUS, A, B, container

FIRST = Process(7, "job", ("first",), born=10)
SECOND = Process(8, "job", ("second",), born=10)
ON_HOST = Process(9, "dockerd", (), born=1)
ABSENT = 99


class Kernel:
    def __init__(self, in_initial_pid_namespace=True):
        self.in_initial_pid_namespace = in_initial_pid_namespace
        self.table = {each.pid: each for each in (FIRST, SECOND, ON_HOST)}
        self.read = []

    def stamp(self, pid):
        return self.table[pid].born if pid in self.table else None

    def process(self, pid):
        self.read.append(pid)
        return self.table.get(pid)

    def is_unchanged(self, process):
        return process == self.table.get(process.pid)

    def is_exec(self, _pid, _container):
        return False


def gpu_users(kernel, **fields):
    """The first container has the node of GPU A, and the second that of B."""
    nodes = {"first": GPUS[0].nodes, "second": GPUS[1].nodes}
    by_id = {name: container(name, **fields) for name in nodes}
    return GpuUsers(kernel, SimpleNamespace(by_id=by_id, nodes_seen=nodes))


def read(users, on_a=(), on_b=(), asked_at=11):
    users.take_reading(NvmlReading(GPUS[:2], pids={A: on_a, B: on_b}, asked_at=asked_at))
    users.trace()
    return [(use.gpu, use.container) for use in users.uses]


def test_a_pid_that_has_changed_hands_is_charged_to_whoever_had_it_at_the_reading():
    users = gpu_users(kernel := Kernel())
    assert read(users, (7,)) == [(A, "first")]
    kernel.table[7] = Process(7, "job", ("second",), born=12)
    assert read(users, (7,), asked_at=13) == [(A, "second")]

    kernel.table[7] = Process(7, "job", ("first",), born=14)
    users.forget_changed()
    users.trace()
    assert (users.uses, users.fully_traced, users.needs_second_reading) == ((), (B,), True)


def test_a_process_is_read_once_until_it_changes():
    users = gpu_users(kernel := Kernel())
    for on_b in ((), (8,), (8,)):
        read(users, (7,), on_b)
        users.forget_changed()
    assert kernel.read == [7, 8]
    kernel.table[7] = replace(FIRST, name="renamed")
    users.forget_changed()
    users.trace()
    assert [use.process for use in users.uses] == ["renamed", "job"]


def test_in_the_initial_namespace_pids_are_always_right():
    users = gpu_users(Kernel())
    for _ in range(2):
        assert read(users, (8,), (ABSENT,)) == [(A, "second")]
    assert users.fully_traced == (A,)


def test_elsewhere_a_pid_that_is_not_there_discredits_every_list_at_once():
    users = gpu_users(Kernel(in_initial_pid_namespace=False))
    assert (read(users, (9,), (ABSENT,)), users.fully_traced, users.failure) == ([], (), None)
    assert (read(users, (9,), (ABSENT,)), users.fully_traced) == ([], ())
    assert f"PID {ABSENT}, which does not exist" in users.failure.cause


def test_a_privileged_containers_lack_of_a_node_proves_nothing():
    users = gpu_users(Kernel(in_initial_pid_namespace=False), privileged=True)
    assert read(users, (8,)) == [(A, "second")]


def test_a_process_that_ends_under_a_reading_discredits_nothing():
    users = gpu_users(kernel := Kernel(in_initial_pid_namespace=False))
    read(users, (7,), (8,))
    del kernel.table[8]
    assert (read(users, (7,), (8,)), users.fully_traced) == ([(A, "first")], (A, B))


def test_the_doubt_stands_until_a_container_bears_the_pids_out():
    users = gpu_users(Kernel(in_initial_pid_namespace=False))
    assert (read(users, (7, 8)), users.fully_traced) == ([], ())
    assert "PID 8 on GPU 0, whose device its container lacks" in users.failure.cause
    assert (read(users), users.fully_traced, users.failure) == ([], (A, B), None)
    assert (read(users, (9,)), users.fully_traced) == ([], ())
    assert (read(users, (9,), (8,)), users.failure) == ([(A, ""), (B, "second")], None)


def test_the_use_of_an_unchanged_process_is_made_once():
    users = gpu_users(Kernel())
    read(users, (7,))
    (first,) = users.uses
    assert read(users, (7,), (7, 8)) == [(A, "first"), (B, "first"), (B, "second")]
    assert users.uses[0] is first
