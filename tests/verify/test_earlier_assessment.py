"""An earlier assessment saves work, and never changes what the rules find."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from agent.verify.assess import assess
from rig.scenes import GPUS, config, container, snapshot, use
from tests.strategies import snapshots

CONFIG = config()
OTHER_NODES = (
    {},
    {"use_known": ()},
    {"gpus": GPUS[:1], "gpus_complete": False},
    {"kind": "other"},
    {"wsl": True},
)


@given(snapshots(), snapshots(), st.sampled_from(OTHER_NODES), st.booleans())
def test_the_result_is_that_of_judging_afresh(before, other, node, keeps_containers):
    containers = before.containers if keeps_containers else other.containers
    after = replace(before, containers=containers, uses=other.uses, **node)
    assert assess(after, CONFIG, assess(before, CONFIG)) == assess(after, CONFIG)


def test_only_the_container_whose_use_has_changed_is_judged_again():
    jobs = (container("a.1", [0]), container("b.1", [1]))
    before = assess(snapshot(*jobs, use("a.1", 0)), CONFIG)
    after = assess(snapshot(*jobs, use("a.1", 0), use("b.1", 0)), CONFIG, before)
    kept = [old is new for old, new in zip(before.workloads, after.workloads, strict=True)]
    assert kept == [True, False]
    assert [finding.code for finding in after.findings] == ["wrong-gpu"]
