import io
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings

from agent.allocation.formats import Claim
from agent.daemon import event_log
from agent.model.activity import Account, Activity, GpuLoad, Holder, ProcessLoad
from agent.model.events import FindingChanged
from agent.model.findings import new_finding
from agent.model.snapshot import Link
from agent.model.stored import Xid
from agent.status.describe import describe
from agent.status.document import status_document
from agent.status.screen import draw_status
from agent.util import log
from agent.verify.assess import assess, with_findings
from rig.scenes import (
    BAD_TOOLKIT,
    GPUS,
    PILE_UP,
    SMALL,
    SPLIT,
    UNSPLIT,
    A,
    B,
    C,
    D,
    config,
    container,
    having,
    id_of,
    judge,
    pid_of,
    use,
)
from tests.strategies import snapshots

HOSTILE = "[red]\x1b[2J\n:smile:"
LABELS = {"com.docker.stack.namespace": "ml", "owner": "ada"}
GIB, NOW = 2**30, 1_800_000_000


class Terminal(io.StringIO):
    def isatty(self):
        return True


def document(assessment, activity=None, **settings):
    """By way of JSON, as from the daemon."""
    return json.loads(json.dumps(describe(assessment, activity or Activity(), config(**settings))))


def screen(assessment, stream=None, activity=None, **settings):
    stream = stream or io.StringIO()
    draw_status(document(assessment, activity, **settings), stream)
    return stream.getvalue()


def rows_of(text):
    return [" ".join(row.split()) for row in text.splitlines()]


def notebook():
    """Asleep on 70 GiB for three hours, of the five that it has held its GPU."""
    seen = judge(container("lab.1", [0], labels=LABELS), use("lab.1", 0), taken_at=NOW)
    load = {A: GpuLoad(71 * GIB, 0, processes={pid_of("lab.1"): ProcessLoad(70 * GIB)})}
    holder = Holder(Account("ml", "lab", "ada"), 70 * GIB, NOW - 5 * 3600 - 7, 3 * 3600)
    return seen, Activity(load | {B: GpuLoad(2**20, 0)}, {id_of("lab.1"): holder})


def test_the_offender_and_the_victim_are_plain():
    rows = rows_of(screen(judge(*PILE_UP)))
    assert rows[0] == "node-1: DRIFT (1 critical, 2 warnings) 4 GPUs: 2 held, 2 free"
    assert rows[2].startswith("wrong-gpu train.2")
    assert "0 GPU-aaaaaaaa H100 80GB HBM3 held ?/80G ? train.1, train.2 (!)" in rows
    assert "1 GPU-bbbbbbbb H100 80GB HBM3 held ?/80G ? train.2 (no process)" in rows
    assert f"train.1 {id_of('train.1')[:12]} 0 0,1 0 VICTIM, over-exposed ? ? ?" in rows
    assert f"train.2 {id_of('train.2')[:12]} 1 0,1 0 WRONG-GPU, over-exposed ? ? ?" in rows


@pytest.mark.parametrize(
    ("codes", "headline"),
    [
        (["idle-reservation"], "WARNING (1 warning)"),
        (["books-failing"], "WARNING (1 warning)"),
        (["gpu-fault", "idle-reservation"], "CRITICAL (1 critical, 1 warning)"),
        (["over-exposed", "gpu-fault"], "DRIFT (1 critical, 1 warning)"),
    ],
)
def test_only_drift_is_called_drift_but_the_json_keeps_its_verdict(codes, headline):
    seen = with_findings(judge(), [new_finding(code, "x", "Trouble.") for code in codes])
    assert screen(seen).startswith(f"node-1: {headline}")
    assert document(seen)["verdict"] == "drift"


def test_a_sleeping_notebook_does_not_look_like_a_training_run():
    seen, activity = notebook()
    rows = rows_of(screen(seen, activity=activity))
    assert "0 GPU-aaaaaaaa H100 80GB HBM3 held 71G/80G 0% lab.1" in rows
    assert "1 GPU-bbbbbbbb H100 80GB HBM3 free 1M/80G 0% -" in rows
    assert f"lab.1 {id_of('lab.1')[:12]} ada 0 0 0 ok 70G 5h 3h" in rows


def test_the_document_has_the_figures_and_null_for_the_unknown():
    status = document(*notebook())
    gpu = {"state": "held", "kind": "NVIDIA-GPU", "memory_bytes": 80 * GIB, "utilization": 0}
    assert (gpu | {"memory_used_bytes": 71 * GIB}).items() <= status["gpus"][0].items()
    assert status["gpus"][0]["processes"][0]["memory_bytes"] == 70 * GIB
    assert (status["gpus"][2]["memory_used_bytes"], status["gpus"][2]["utilization"]) == (
        None,
        None,
    )
    holder = {"stack": "ml", "owner": "ada", "gpu_memory_bytes": 70 * GIB, "idle_seconds": 10800}
    assert holder.items() <= status["containers"][0].items()
    assert status["containers"][0]["held_since"] == "2027-01-15T02:59:53.000Z"


def test_every_container_has_an_account_except_in_a_saved_snapshot():
    seen = judge(container("web.1", labels=LABELS))
    (live,), (saved,) = (
        describe(seen, each, config())["containers"] for each in (Activity(), None)
    )
    assert (live["stack"], live["owner"], live["held_since"]) == ("ml", "ada", None)
    assert (saved["stack"], saved["owner"]) == (None, None)


def test_whole_gpus_tell_how_well_they_are_linked():
    gpus = (replace(GPUS[0], links=(Link(B, "PIX", nvlinks=2),)), *GPUS[1:3])
    scores = [gpu["link_scores"] for gpu in document(judge(**having(gpus)))["gpus"]]
    assert scores == [{B: 250_000, C: 0}, {A: 250_000, C: 0}, {A: 0, B: 0}]
    assert [gpu["link_scores"] for gpu in document(judge(**having(SPLIT)))["gpus"]] == [{}] * 4


def test_no_gpu_that_swarm_cannot_book_looks_free():
    gpus = {"exclude": [B], "lease": [C, D]}
    lessee = container("x", reach=[3], claim=Claim("lease", (D,)))
    seen = judge(lessee, xids=(Xid(GPUS[0].bus_id, 79, 1),), settings={"gpus": gpus})
    rows = rows_of(screen(seen, gpus=gpus))
    states = [row.split()[5] for row in rows if "H100" in row]
    assert states == ["FAULTY", "excluded", "for-lease", "leased"]
    assert rows[0].endswith("4 GPUs: 1 faulty, 1 excluded, 1 for-lease, 1 leased")


def test_mig_instances_go_by_their_profile():
    assert f"0:1 {SMALL.uuid[:12]} MIG 1g.10gb free ?/10G ? -" in rows_of(
        screen(judge(**having(SPLIT)))
    )
    assert "excluded ?/80G ? no MIG instances" in " ".join(screen(judge(**having(UNSPLIT))).split())


@pytest.mark.parametrize("count", [8, 56])
def test_a_full_node_with_long_names_loses_no_figure(count):
    model = "NVIDIA RTX PRO 6000 Blackwell Server Edition"
    gpus = [
        replace(GPUS[0], uuid=f"GPU-{n:08x}{A[12:]}", index=n, minor=n, name=model)
        for n in range(count)
    ]
    labels = {"owner": "someone.with.a.name@example.org"}
    tasks = [
        container(f"{'research_finetune-' * 4}.{g.index}", g.uuid, labels=labels) for g in gpus
    ]
    holder = Holder(Account("", "", ""), 70 * GIB, 0, 86340)
    activity = Activity(
        {gpu.uuid: GpuLoad(int(70.5 * GIB), 100) for gpu in gpus},
        {task.id: holder for task in tasks},
    )
    seen = judge(*tasks, **having(tuple(gpus)), taken_at=100 * 86400 - 3600)
    text = screen(seen, activity=activity)
    assert max(map(len, text.splitlines())) <= 100
    words = " ".join(text.split())
    assert words.count("held 70.5G/80G 100%") == words.count("70G 99d23h 23h59m") == count


def test_a_verdict_that_has_scrolled_away_is_repeated(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for height, count in (("10", 2), ("60", 1)):
        monkeypatch.setenv("LINES", height)
        assert screen(judge(*PILE_UP), Terminal()).count("node-1: DRIFT") == count


def test_a_shared_next_step_stands_once():
    assert screen(judge(*PILE_UP, toolkit=BAD_TOOLKIT)).count("next step") == 1


def test_unknown_is_never_shown_as_idle_or_ok():
    text = screen(judge(container("t.1", [0], reach=None), use_known=()))
    assert "idle" not in text
    assert "free" not in text
    assert "1 GPU-bbbbbbbb H100 80GB HBM3 ? ?/80G ? ?" in rows_of(text)
    assert rows_of(text)[-1].endswith("0 ? ? unknown ? ? ?")


@settings(max_examples=25)
@given(snapshots())
def test_any_node_fits_100_columns(seen):
    assert max(map(len, screen(assess(seen, config())).splitlines())) <= 100


def test_long_names_fold_rather_than_vanish():
    text = screen(judge(container("x" * 150 + "Z.1", [0], reach=[1])))
    assert max(map(len, text.splitlines())) <= 100
    assert "…" not in text


def test_names_stay_text():
    seen = judge(use(None, 0, HOSTILE), container("t.1", [1], labels={"owner": HOSTILE}))
    text = screen(seen)
    assert text.count("[red]\\x1b[2J\\n:smile:") == 3  # in the finding, as a user, as an owner
    assert "\x1b" not in text


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(monkeypatch, no_color, coloured):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert ("\x1b" in screen(judge(*PILE_UP), Terminal())) == coloured


def test_the_json_contract():
    document = status_document(judge(*PILE_UP, container("p.1", [2], reach=None), use_known=(A, B)))
    assert (document["schema"], document["verdict"]) == (1, "drift")
    gpu = {"uuid": A, "index": 0, "minor": 3, "name": "NVIDIA H100 80GB HBM3"}
    assert gpu.items() <= document["gpus"][0].items()
    _, offender, unknown = document["containers"]
    names = {"id": id_of("train.2"), "name": "train.2", "service": "train"}
    assert (names | {"assigned": [B], "reachable": [A, B], "used": [A]}).items() <= offender.items()
    assert (unknown["reachable"], unknown["used"]) == (None, None)
    assert {"code", "severity", "container", "gpus", "message", "fix"} <= set(
        document["findings"][0]
    )


def test_the_log_is_json_off_a_terminal_and_readable_on_one(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    (finding,) = judge(use(None, 0, HOSTILE)).findings
    pipe, terminal = io.StringIO(), Terminal()
    for stream in (pipe, terminal):
        log.configure(stream)
        event_log.EventLog().close([FindingChanged("finding_opened", finding)])
    entry = json.loads(pipe.getvalue())
    assert (entry["event"], entry["code"], entry["gpus"]) == ("finding_opened", finding.code, [A])
    (line,) = terminal.getvalue().splitlines()
    assert "finding_opened" in line
    assert "\x1b" not in line
