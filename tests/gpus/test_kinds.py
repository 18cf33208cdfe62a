"""Which kind a GPU belongs under."""

import pytest

from agent.config.schema import Config
from agent.config.sections import build
from agent.gpus.kinds import kind_of
from agent.model.snapshot import Gpu, Mig

H100 = Gpu("GPU-a", 0, 0, "NVIDIA H100 80GB HBM3", 81559 * 2**20)
A100 = Gpu("GPU-b", 1, 1, "NVIDIA A100-SXM4-40GB", 40960 * 2**20)
L4 = Gpu("GPU-c", 2, 2, "NVIDIA L4", 23034 * 2**20)
L40S = Gpu("GPU-d", 3, 3, "NVIDIA L40S", 46068 * 2**20)
T4 = Gpu("GPU-e", 4, 4, "Tesla T4", None)
SLICE = Gpu("MIG-f", 5, 5, f"{H100.name} MIG 3g.40gb", 40192 * 2**20, mig=Mig("GPU-f", 0, 1, 0))
ALL = (H100, A100, L4, L40S, T4, SLICE)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"model": "*h100*"}, [H100]),
        ({"model": "H100*"}, [H100]),
        ({"model": "nvidia  H100*"}, [H100]),
        ({"model": "A100"}, [A100]),
        ({"model": "L4"}, [L4]),
        ({"model": "L4*"}, [L4, L40S]),
        ({"model": "NVIDIA T4"}, [T4]),
        ({"min_memory": "80GB"}, [H100]),
        ({"min_memory": "80GiB"}, []),
        ({"min_memory": "24GB"}, [H100, A100, L4, L40S, SLICE]),
        ({"model": "H100", "min_memory": "40GB"}, [H100, SLICE]),
        ({"mig_profile": "MIG 3G.*"}, [SLICE]),
        ({"mig_profile": "*"}, [SLICE]),
        ({"mig_profile": "*", "model": "A100"}, []),
    ],
)
def test_a_rule_matches_as_people_type_it(rule, expected):
    config = build(Config, {"gpus": {"kinds": {"MINE": rule}}})
    assert [gpu for gpu in ALL if kind_of(gpu, "GPU", config) == "MINE"] == expected


def test_the_first_rule_wins_then_the_mig_kind_then_the_default():
    rules = {"BIG": {"min_memory": "48GB"}, "HOPPER": {"model": "H100"}}
    config = build(Config, {"gpus": {"kinds": rules}, "mig": {"resource_kind": "MIG"}})
    assert [kind_of(gpu, "GPU", config) for gpu in (H100, SLICE, L4)] == ["BIG", "MIG", "GPU"]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"gpus": {"kinds": {"L4": {"model": "L4"}, "l4": {"model": "T4"}}}}, "only in case"),
        ({"gpus": {"kinds": {"GPU": {"model": "L4"}}}, "resource_kind": "gpu"}, "only in case"),
        ({"gpus": {"kinds": {"L4": {}}}}, "give model, min_memory or mig_profile"),
    ],
)
def test_rules_that_cannot_work_are_refused(config, said):
    with pytest.raises(ValueError, match=said):
        build(Config, config)
