from agent.model.seen import Gap
from agent.model.stored import KeptXids, Xid
from agent.rules.verify import health
from agent.rules.verify.open_findings import has_ended
from tests.scenes import GPUS, UUIDS, B, container, id_of, judge, use

BUS = GPUS[1].bus_id
HARDWARE = (48, 79)


def test_a_fault_names_the_tasks_on_its_gpu():
    things = (container("t.1", [1]), container("t.2", [2]), container("x"), use("x", 1))
    fault = judge(*things, xids=(Xid(BUS, 48, 7),)).findings[0]
    assert (fault.code, fault.severity, fault.gpus) == ("gpu-fault", "critical", (B,))
    assert fault.victims == (id_of("t.1"), id_of("x"))
    assert fault.message.startswith("GPU 1 logged Xid 48. On it: t.1 (")


def test_a_gpu_lost_before_it_was_ever_seen():
    found = judge(container("t.1", [3]), gpus=GPUS[:3], gpus_complete=False, lost=(3,))
    assert found.findings[0].message.startswith("GPU 3 does not answer. On it: t.1")


def test_a_lost_gpu_clears_only_when_it_answers():
    (fault,) = judge(lost=(1,)).findings
    blind = judge(gpus_complete=False, use_known=(), gaps=(Gap("nvml", "Hung.", "Fix."),))
    assert not has_ended(fault, blind)
    assert has_ended(fault, judge(gpus_complete=False, use_known=UUIDS[:2]))


def test_an_xid_lasts_until_it_is_cleared_or_the_node_reboots():
    logged = [Xid(BUS, 13, 1), Xid(BUS, 79, 2), Xid(BUS, 79, 3)]
    history = health.remember(KeptXids(), logged, "boot-1", HARDWARE)
    assert health.remember(history, [], "boot-1", HARDWARE).xids == (Xid(BUS, 79, 3),)
    assert health.remember(history, [], "boot-2", HARDWARE).xids == ()

    cleared = health.clear(history, history.xids)
    assert health.remember(cleared, logged, "boot-1", HARDWARE).xids == ()
    assert health.remember(cleared, [Xid(BUS, 79, 4)], "boot-1", HARDWARE).xids
    assert health.remember(cleared, [Xid(BUS, 79, 1)], "boot-2", HARDWARE).xids
