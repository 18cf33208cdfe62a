"""What the observer keeps of earlier readings."""

from dataclasses import replace
from unittest import mock

from agent.demo.node import GPUS, SimulatedNode
from agent.model.snapshot import NvmlReading
from agent.observe.observer import Observer
from rig.scenes import SPLIT, config


class Readings:
    def __init__(self, *readings):
        self._readings = iter(readings)

    def take(self, _wait):
        return next(self._readings)


def test_a_silent_gpu_is_remembered_but_not_the_instance_of_one_that_answers(tmp_path):
    settings = config(paths={"state": tmp_path, "run": tmp_path})
    nvml = Readings(NvmlReading(SPLIT, complete=True), NvmlReading(SPLIT[1:3]), NvmlReading())
    machine = replace(SimulatedNode(tmp_path).connect(settings, lambda: None), nvml=nvml)
    observer = Observer(machine, settings)
    for expected in (SPLIT, SPLIT[1:], SPLIT[1:]):
        observer.collect_nvml()
        assert observer.snapshot().gpus == expected


def test_docker_is_asked_while_observing_and_never_for_a_snapshot(tmp_path):
    settings = config(paths={"state": tmp_path, "run": tmp_path})
    node = SimulatedNode(tmp_path)
    machine = replace(node.connect(settings, lambda: None), docker=mock.Mock(wraps=node))
    observer = Observer(machine, settings)
    observer.scan_once()
    node.start_task("train.1", GPUS[0].uuid)  # It computes before its start event arrives.
    machine.nvml.request()
    observer.collect_nvml()
    machine.docker.reset_mock()
    snapshot = observer.snapshot()
    assert machine.docker.mock_calls == []
    (task,) = snapshot.containers
    assert [use.container for use in snapshot.uses] == [task.id]

    node.remove_tasks()
    observer.containers.update([task.id])
    assert observer.snapshot().uses == ()


def test_a_holder_that_computes_is_asked_whether_it_lives_only_when_another_comes(tmp_path):
    settings = config(paths={"state": tmp_path, "run": tmp_path})
    node = SimulatedNode(tmp_path)
    machine = node.connect(settings, lambda: None)
    node.start_task("old.1", GPUS[0].uuid)
    observer = Observer(machine, settings)
    (old,) = observer.scan_once().containers

    def state_after_a_reading():
        machine.nvml.request()
        observer.collect_nvml()
        return observer.containers.by_id[old.id].state

    # It is exiting, and NVML still lists it.
    exiting = {"is_alive": lambda pid: pid != old.pid, "stamp": lambda pid: pid}
    with mock.patch.multiple(machine.kernel, **exiting):
        assert state_after_a_reading() == "running"
        node.start_task("new.1", GPUS[0].uuid)
        assert state_after_a_reading() == "stopping"
