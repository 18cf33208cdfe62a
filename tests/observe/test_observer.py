"""What the observer keeps of earlier readings."""

from dataclasses import replace

from agent.demo.node import SimulatedNode
from agent.model.seen import NvmlReading
from agent.observe.observer import Observer
from tests.scenes import SPLIT, config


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
