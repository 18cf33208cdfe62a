"""The real gate, with tasks that dockerd's records vouch for, and no daemon."""

import json
import os
import signal
import time

import pytest

from agent.allocation import formats
from agent.gate import waiters
from rig.scenes import VARIABLE, A, B
from rig.wait import wait_for
from tests.gate.test_runtime import COUNTED, Runtime, visible


class Node(Runtime):
    def offer(self, wait=600, **fields):
        self.publish([formats.Card(A, 0, slots=1, substitute_for=VARIABLE, **fields)], wait=wait)

    def record(self, name, **fields):
        labels = {"com.docker.swarm.task.id": name, "com.docker.swarm.service.name": name}
        record = {"Name": f"/{name}.1.{name}", "Managed": True, "Config": {"Labels": labels}}
        folder = self.folder / "containers" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.v2.json").write_text(json.dumps(record | fields))
        return [{"source": str(folder / "hosts"), "destination": "/etc/hosts"}]

    def arrive(self, name, value=A):
        """Starts a task's create, and returns what `finish` takes."""
        bundle = self.bundle(name, f"{VARIABLE}={value}", mounts=self.record(name))
        process = self.start(bundle)
        wait_for(lambda: name in self.line() or process.poll() is not None, f"{name} to wait")
        return bundle, process

    def end(self, name):
        os.rename(self.folder / "moby" / name, self.folder / "moby" / f".{name}")

    def line(self):
        return [waiter.container for waiter in waiters.in_line(str(self.folder))]

    def tell(self, **fates):
        now = time.monotonic()
        draft = self.folder / "draft"
        draft.write_bytes(formats.dump_fates(formats.Fates(fates, now, now)))
        draft.replace(self.folder / formats.FATES_FILE)


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    node.offer()
    assert visible(node.finish(*node.arrive("holder"))) == A
    return node


def test_tasks_are_served_in_the_order_in_which_they_came(node):
    creates = {name: node.arrive(name) for name in ("zeta", "alpha", "mu")}
    assert node.line() == list(creates)
    for before, name in zip(["holder", *creates], creates, strict=False):
        node.end(before)
        assert visible(node.finish(*creates[name])) == A
    assert list((node.folder / formats.WAITERS_FOLDER).iterdir()) == []


@pytest.mark.parametrize(
    ("fate", "words"), [("retried", "will try again"), ("unwanted", "no longer wants")]
)
def test_a_managers_word_ends_the_wait(node, fate, words):
    create = node.arrive("task")
    node.tell(task=fate)
    message = node.finish(*create)
    assert (words in message, "is held by holder (holder.1)" in message) == (True, True)


def test_a_task_that_is_no_longer_wanted_does_not_take_a_gpu_that_came_free(node):
    create = node.arrive("task")
    os.killpg(create[1].pid, signal.SIGSTOP)
    node.tell(task="unwanted")
    node.end("holder")
    os.killpg(create[1].pid, signal.SIGCONT)
    assert "no longer wants" in node.finish(*create)


def test_a_stopping_holder_is_waited_for_unless_it_was_only_signalled(node):
    node.offer(wait=0)
    assert "has said within 0s" in node.finish(*node.arrive("early"))
    node.record("holder", HasBeenManuallyStopped=True)
    create = node.arrive("task")
    assert waiters.in_line(str(node.folder))[0].stopping == ("holder",)
    node.tell(holder="retried")
    assert "has said within 0s" in node.finish(*create)


def test_a_gate_whose_stub_is_killed_leaves_the_line(node):
    _, wrapper = node.arrive("task")
    wrapper.kill()
    wrapper.communicate()
    wait_for(lambda: not node.line(), "the gate to end")


def test_a_killed_gate_holds_nobody_up(node):
    _, first = node.arrive("first")
    second = node.arrive("second")
    os.killpg(first.pid, signal.SIGKILL)
    first.communicate()
    node.end("holder")
    assert visible(node.finish(*second)) == A
    assert list((node.folder / formats.WAITERS_FOLDER).iterdir()) == []


def test_a_lease_that_docker_restarts_is_not_lost_to_a_task_that_waits(tmp_path):
    node = Node(tmp_path)
    node.offer(lease="yes")
    mounts = node.record("app", Managed=False, Config={"Labels": {}}, State={"Restarting": True})
    (tmp_path / "containers/app/hostconfig.json").write_text(
        '{"RestartPolicy": {"Name": "always"}}'
    )
    assert visible(node.create("GPU_LEASE=1", name="app", mounts=mounts)) == A
    node.end("app")
    bundle = node.bundle("task", "GPU_LEASE=1", mounts=node.record("task"))
    process = node.start(bundle)
    wait_for(node.line, "the task to wait")
    assert visible(node.create("GPU_LEASE=1", name="app", mounts=mounts)) == A
    node.tell(task="unwanted")
    assert "no longer wants" in node.finish(bundle, process)


def test_a_count_waits_for_the_inventory(tmp_path):
    node = Node(tmp_path)
    node.install(counted=COUNTED)
    node.inventory.unlink()
    create = node.arrive("task", value=1)
    assert node.line() == ["task"]
    node.publish([formats.Card(B, 0, counted_as=(VARIABLE,))], counted=COUNTED)
    assert visible(node.finish(*create)) == B


def test_an_occupant_that_has_ended_keeps_no_task_waiting(node):
    node.end("holder")
    node.offer(wait=0, occupants=((os.getpid(), "pytest"),))
    assert "is in use by pytest" in node.finish(*node.arrive("early"))
    node.offer(wait=0, occupants=((2**22 + 1, "gone"),))
    assert visible(node.finish(*node.arrive("late"))) == A
