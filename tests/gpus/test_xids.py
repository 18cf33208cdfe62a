import pytest

from agent.gpus import health
from agent.model.stored import FAILED_PROBE, OFF_THE_BUS, KeptXids, KnownCards, Xid
from rig.scenes import GONE, GPUS, A, B, config

BUS, EMPTY_SLOT = GPUS[1].bus_id, "0000:99:00.0"
HARDWARE = config().health.xids


def test_an_xid_lasts_until_it_is_cleared_or_the_node_reboots():
    logged = [Xid(BUS, 13, 1), Xid(BUS, 79, 2), Xid(BUS, 79, 3)]
    kept = health.remember(KeptXids(), logged, "boot-1", HARDWARE)
    assert health.remember(kept, [], "boot-1", HARDWARE).xids == (Xid(BUS, 79, 3),)
    assert health.remember(kept, [], "boot-2", HARDWARE).xids == ()

    cleared = health.clear(kept, kept.xids)
    assert health.remember(cleared, logged, "boot-1", HARDWARE).xids == ()
    assert health.remember(cleared, [Xid(BUS, 79, 4)], "boot-1", HARDWARE).xids
    assert health.remember(cleared, [Xid(BUS, 79, 1)], "boot-2", HARDWARE).xids


@pytest.mark.parametrize(
    ("records", "known", "faults"),
    [
        ([(BUS, 154, "GPU Reset Required")], {}, [154]),
        ([(BUS, 154, "Drain P2P"), (BUS, 154, "None")], {}, []),
        ([(BUS, 79, ""), (BUS, 154, "None")], {}, [79]),
        ([(BUS, 145, "Nonfatal"), (BUS, 94, "")], {}, []),
        ([(BUS, 149, ""), (BUS, 149, "Nonfatal")], {}, [149]),
        ([(EMPTY_SLOT, FAILED_PROBE, OFF_THE_BUS), (EMPTY_SLOT, FAILED_PROBE, "")], {}, [0]),
        ([(EMPTY_SLOT, FAILED_PROBE, "")], {EMPTY_SLOT: GONE}, [0]),
        ([(EMPTY_SLOT, FAILED_PROBE, "")], {}, []),
        ([(EMPTY_SLOT, FAILED_PROBE, "")], {EMPTY_SLOT: A}, []),
        ([(BUS, FAILED_PROBE, OFF_THE_BUS)], {BUS: B}, []),
    ],
)
def test_which_records_are_faults(records, known, faults):
    logged = [Xid(bus, code, n, detail) for n, (bus, code, detail) in enumerate(records)]
    kept = health.remember(KeptXids(), logged, "boot", HARDWARE)
    assert [xid.code for xid in health.faults(kept, GPUS, KnownCards(known))] == faults


def test_a_card_stays_known_until_it_moves_or_is_swapped():
    known = KnownCards({EMPTY_SLOT: GONE, BUS: "swapped out", "0000:98:00.0": A})
    assert health.with_cards(known, GPUS[:2]).uuids == {EMPTY_SLOT: GONE, GPUS[0].bus_id: A, BUS: B}
