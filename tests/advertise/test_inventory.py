"""What the gate is told of GPUs that are in use or gone, also when the evidence is partial."""

import pytest

from agent.advertise.rules.inventory import due, inventory
from agent.model.stored import Pause
from rig.scenes import GPUS, config, container, judge, pid_of, use

GATED = config(gate={"enabled": True})
SQUATTER = use(None, 0, "ollama")


def occupants(cards):
    return [card.occupants for card in cards.cards if card.occupants]


@pytest.mark.parametrize(
    ("things", "verify", "is_occupied"),
    [
        ((SQUATTER,), {}, True),
        ((SQUATTER,), {"unreserved": "allow"}, False),
        ((SQUATTER,), {"exempt": [{"process": "ollama"}]}, False),
        ((use(None, 0, "Xorg"),), {}, False),
        ((container("t.1", [0]), use("t.1", 0)), {}, False),
        ((container("t.1", [0], claim_known=False), use("t.1", 0)), {}, False),
    ],
)
def test_who_keeps_tasks_off_a_gpu(things, verify, is_occupied):
    cards = inventory(judge(*things), config(verify=verify))
    assert occupants(cards) == [((pid_of("ollama"), "ollama"),)][:is_occupied]


def test_a_pause_frees_no_gpu_that_is_gone_or_in_use():
    published = inventory(judge(SQUATTER, gpus=GPUS[:3]), GATED)
    assert (published.cards[3].faulty, len(occupants(published))) == (True, 1)
    paused = judge(gpus=GPUS[:3], gpus_complete=False, use_known=(), pause=Pause(0))
    assert due(paused, GATED, published, wrapper_exists=True) is None


def test_an_occupant_counts_though_another_gpu_does_not_answer():
    partial = judge(SQUATTER, gpus_complete=False)
    assert occupants(due(partial, GATED, inventory(judge(), GATED), wrapper_exists=True))
