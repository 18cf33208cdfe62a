import io
import json

import pytest
from hypothesis import given, settings

from agent.report import log
from agent.report.documents import status_document
from agent.report.table import print_status
from agent.rules.verify.assess import assess
from tests.scenes import BAD_TOOLKIT, PILE_UP, A, B, config, container, id_of, judge, use
from tests.strategies import snapshots

HOSTILE = "[red]\x1b[2J\n:smile:"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def screen(assessment, stream=None):
    stream = stream or io.StringIO()
    print_status(assessment, stream)
    return stream.getvalue()


def test_the_offender_and_the_victim_are_plain():
    rows = [" ".join(row.split()) for row in screen(judge(*PILE_UP)).splitlines()]
    assert rows[0] == "node-1: DRIFT (1 critical, 2 warnings)"
    assert "0 GPU-aaaaaaaa H100 80GB HBM3 train.1 train.1, train.2 (!)" in rows
    assert "1 GPU-bbbbbbbb H100 80GB HBM3 train.2 idle" in rows
    assert f"train.1 {id_of('train.1')[:12]} 0 0,1 0 VICTIM, over-exposed" in rows
    assert f"train.2 {id_of('train.2')[:12]} 1 0,1 0 WRONG-GPU, over-exposed" in rows


def test_a_shared_next_step_stands_once():
    assert screen(judge(*PILE_UP, toolkit=BAD_TOOLKIT)).count("next step") == 1


def test_unknown_is_never_shown_as_idle_or_ok():
    text = screen(judge(container("t.1", [0], reach=None), use_known=()))
    assert "idle" not in text
    assert " ".join(text.split()).endswith("0 ? ? unknown")


@settings(max_examples=25)
@given(snapshots())
def test_any_node_fits_100_columns(seen):
    assert max(map(len, screen(assess(seen, config())).splitlines())) <= 100


def test_long_names_fold_rather_than_vanish():
    text = screen(judge(container("x" * 150 + "Z.1", [0], reach=[1])))
    assert max(map(len, text.splitlines())) <= 100
    assert "…" not in text


def test_names_stay_text():
    text = screen(judge(use(None, 0, HOSTILE)))
    assert "[red]\\x1b[2J\\n:smile:" in text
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
        log.finding_opened(finding)
    entry = json.loads(pipe.getvalue())
    assert (entry["event"], entry["code"], entry["gpus"]) == ("finding_opened", finding.code, [A])
    (line,) = terminal.getvalue().splitlines()
    assert "finding_opened" in line
    assert "\x1b" not in line
