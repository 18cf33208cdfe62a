"""WSL through the rules, and the other node whose device has no `GPU-` name: a Jetson."""

import io
from dataclasses import replace

import pytest

from agent.advertise.rules.inventory import inventory
from agent.gpus import offer
from agent.model.snapshot import Access, NvmlReading
from agent.respond.rules.policy import preview
from agent.status.document import status_document
from agent.status.screen import draw_status
from rig.scenes import UNDER_WSL, A, B, config, container, having, judge

DXG = Access(("dxg",), ("dxg",))
WSL = having(UNDER_WSL, ["all"], wsl=True, use_known=())
JETSON = replace(UNDER_WSL[0], uuid=A[4:])


def wanted(current, reading=None, **policy):
    reading = reading or NvmlReading(UNDER_WSL, complete=True, wsl=True)
    settings = config(gpus=policy, gate={"enabled": True})
    result = offer.wanted([f"gpu={value}" for value in current], "gpu", reading, settings)
    return [entry.removeprefix("gpu=") for entry in result.resources]


@pytest.mark.parametrize("current", [[], [A, B], ["2"], ["all"], ["all::0", "all::1"]], ids=str)
def test_one_device_is_advertised(current):
    assert wanted(current) == ["all"]
    assert wanted(current, replicas=2) == ["all::0", "all::1"]
    assert wanted(current, exclude=[B]) == wanted(current, lease="all") == []


def test_an_incomplete_reading_does_not_add_all_beside_a_uuid():
    assert wanted([B], NvmlReading(UNDER_WSL[:1], wsl=True)) == [B]


def task(name, value, access=DXG, **fields):
    return container(name, value, access=access, **fields)


FINDINGS = {
    "all": ([task("a.1", "all")], []),
    "replicas": ([task("a.1", "all::0"), task("a.2", "all::1")], []),
    "a UUID each": ([task("a.1", A), task("a.2", B)], []),
    "paused": ([task("a.1", A, Access(("dxg",), None), state="paused")], []),
    "no reservation": ([task("plain", "")], []),
    "no /dev/dxg": ([task("a.1", "all", Access())], ["unreachable"]),
    "booked twice": ([task("a.1", "all"), task("a.2", "all")], ["double-booked"] * 2),
}


@pytest.mark.parametrize(("things", "codes"), FINDINGS.values(), ids=FINDINGS)
def test_findings_and_that_none_leads_to_a_kill(things, codes):
    seen = judge(*things, **WSL)
    assert [finding.code for finding in seen.findings] == codes
    assert all(decision.step == "hold" for decision in preview(seen, config()))


def test_use_is_not_observable_and_the_verdict_is_ok():
    seen, screen = judge(task("a.1", "all"), **WSL), io.StringIO()
    draw_status(status_document(seen), screen)
    assert (seen.verdict, len(seen.notes), seen.workloads[0].used) == ("ok", 1, None)
    assert "0,1 0,1 n/a ok" in " ".join(screen.getvalue().split())


def test_all_is_wrong_elsewhere_but_not_before_the_first_reading():
    assert [f.code for f in judge(task("a.1", "all")).findings] == ["invalid-assignment"]
    assert not judge(task("a.1", "all"), gpus=(), gpus_complete=False).findings


def test_the_device_is_not_leased_while_dockerd_advertises_a_uuid():
    seen = judge(**having(UNDER_WSL, wsl=True))
    (card,) = inventory(seen, config(gpus={"lease": "all"})).cards
    assert (card.uuid, card.lease) == ("all", "after-restart")


@pytest.mark.parametrize("complete", [True, False])
def test_a_jetsons_uuid_is_written_once(complete):
    reading = NvmlReading((JETSON,), complete)
    assert wanted([], reading) == wanted([JETSON.uuid], reading) == [JETSON.uuid]
    replicas = wanted([], reading, replicas=2)
    assert wanted(replicas, reading, replicas=2) == replicas == [f"{A[4:]}::0", f"{A[4:]}::1"]


def test_tasks_on_a_jetson_are_unknown_and_not_wrong():
    tasks = (task(f"a.{n}", f"{JETSON.uuid}::{n}", Access()) for n in (0, 1))
    seen = judge(*tasks, **having((JETSON,), use_known=()))
    assert not seen.findings
    assert {(w.assigned, w.reachable, w.used) for w in seen.workloads} == {((A[4:],), None, None)}
