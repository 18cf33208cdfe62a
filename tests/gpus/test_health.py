from agent.model.snapshot import SourceFailure
from agent.model.stored import FAILED_PROBE, Xid
from agent.verify.open_findings import has_ended
from rig.scenes import GONE, GPUS, UUIDS, B, container, id_of, judge, use

BUS = GPUS[1].bus_id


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
    blind = judge(gpus_complete=False, use_known=(), gaps=(SourceFailure("nvml", "Hung.", "Fix."),))
    assert not has_ended(fault, blind)
    assert has_ended(fault, judge(gpus_complete=False, use_known=UUIDS[:2]))


def test_a_card_that_failed_its_probe_is_named_by_what_it_was():
    (fault,) = judge(xids=(Xid("0000:99:00.0", FAILED_PROBE, 1, gpu=GONE),)).findings
    assert (fault.code, fault.gpus, fault.cause) == ("gpu-fault", (GONE,), "failed-probe")
    assert fault.message.startswith("The GPU at 0000:99:00.0 (GPU-99999999) failed its probe")


def test_the_recovery_action_is_told_and_decides_the_fix():
    (fault,) = judge(xids=(Xid(BUS, 154, 1, "Node Reboot Required"),)).findings
    assert (fault.message, "reset" in fault.fix) == (
        "GPU 1 logged Xid 154 (Node Reboot Required).",
        False,
    )
