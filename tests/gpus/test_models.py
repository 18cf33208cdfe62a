"""The note on different models under one kind."""

from dataclasses import replace

from agent.config.reader import parse_config
from agent.gpus import models
from agent.gpus.kinds import kind_of
from rig.scenes import ADVERTISED, GPUS, KIND

NAMES = ("NVIDIA H100", "NVIDIA H100 NVL", "Tesla T4", "Tesla T4")
MIXED = tuple(replace(gpu, name=name) for gpu, name in zip(GPUS, NAMES, strict=True))


def test_the_lines_can_be_pasted_and_part_the_models():
    (note,) = models.notes((), ADVERTISED, MIXED)
    pasted = parse_config(note.partition("\n")[2], "f")
    assert [kind_of(gpu, KIND, pasted) for gpu in MIXED] == ["H100", "H100-NVL", *["TESLA-T4"] * 2]


def test_it_is_said_only_as_a_model_joins():
    def is_said(before, gpus=MIXED):
        return bool(list(models.notes(before, ADVERTISED, gpus)))

    assert [is_said(ADVERTISED[:n]) for n in (0, 2, 3, 4)] == [True, True, False, False]
    assert not is_said((), GPUS)
