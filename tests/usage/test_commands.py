"""`history` and `usage`, with no GPU, Docker or daemon."""

import csv
import json
from datetime import datetime

import pytest

from agent.model.activity import Account, Seconds, Stretch, UnreservedUse
from agent.usage import read, write
from agent.usage.documents import history_document, usage_document
from agent.usage.records import Batch, HistoryEntry, KnownGpu
from agent.usage.spreadsheet import usage_csv
from agent.usage.tables import print_history, print_usage
from rig.scenes import GONE, A
from tests.usage.metering import EPOCH, hold

PAST = -10 * 365 * 86400  # 2017-01-17T08:00:00Z
ODD = "[bold]\x1b[2J" + "x" * 150


@pytest.fixture
def usage_db(tmp_path):
    path, start = tmp_path / "state" / "usage.db", EPOCH + PAST
    train, odd = Account("ml", "train", "ana"), Account("", "", ODD)
    holds = (
        hold(1, PAST, PAST + 7200),
        hold(2, PAST, PAST + 3600, GONE, ODD, odd, seconds=Seconds(3600), ended=False),
    )
    stretches = (
        Stretch(1, A, train, start, start + 3600, Seconds(3600, 3600, 3600)),
        Stretch(2, A, train, start + 3600, start + 7200, Seconds(3600, 3600, 0)),
        Stretch(3, GONE, odd, start, start + 3600, Seconds(3600)),
    )
    entries = (HistoryEntry(start, "finding_opened", ODD, (A,), "wrong-gpu", "critical"),)
    write.write(
        path, Batch(entries, (KnownGpu(A, "0", A), KnownGpu(GONE, "3", GONE)), stretches, holds)
    )
    return path


def test_history(agent, usage_db):
    told = json.loads(agent("history", "--at=2017-01-17T08:01Z", "--gpu=0", "--json").stdout)
    (found,), (event,) = told["holds"], told["events"]
    expected = {"gpu": A, "name": "train.1", "service": "train", "stack": "ml", "owner": "ana"}
    expected |= {"start": "2017-01-17T08:00:00.000Z", "end": "2017-01-17T10:00:00.000Z"}
    assert (told["schema"], found | expected, event["code"]) == (1, found, "wrong-gpu")


def test_usage(agent, usage_db):
    lines = agent("usage", "--since=2017-01-17T08:30Z", "--by=stack", "--csv").stdout.splitlines()
    assert list(csv.reader(lines)) == [
        ["name", "held_hours", "busy_hours", "unknown_hours", "unreserved_hours"],
        ["ml", "1.500000", "0.500000", "0.000000", "0.000000"],
        ["", "0.500000", "", "0.500000", "0.000000"],
    ]


def test_a_month_ends_where_the_next_begins(agent, tmp_path):
    december = datetime.fromisoformat("2016-12-01").timestamp()
    times, who = (december - 3600, december + 7200), Account("", "train", "ana")
    batch = Batch(
        stretches=(Stretch(1, A, who, *times, Seconds(10800, 10800, 10800)),),
        holds=(hold(1, times[0] - EPOCH, times[1] - EPOCH), hold(2, *[december - EPOCH] * 2)),
        unreserved=(UnreservedUse(1, A, who, "", None, december - 1800, december, 1800),),
    )
    write.write(tmp_path / "state" / "usage.db", batch)
    november = "--since=2016-11", "--until=2016-12"
    shown = [" ".join(line.split()) for line in agent("usage", *november).stdout.splitlines()]
    assert ("from 2016-11-01 00:00:00" in shown[0], "until 2016-12-01" in shown[0]) == (True, True)
    assert shown[2:] == [
        "SERVICE HELD BUSY IDLE UNKNOWN UNRESERVED",
        "train 1.00 1.00 0.00 0.00 0.50",
    ]
    (row,) = json.loads(agent("usage", "--since=2016-12", "--until=2999-01", "--json").stdout)[
        "rows"
    ]
    assert (row["held_hours"], row["unreserved_hours"]) == (2, 0)
    assert len(json.loads(agent("history", "--until=2016-12", "--json").stdout)["holds"]) == 1


@pytest.mark.parametrize(
    ("by", "names"),
    [("service", ["train", ""]), ("owner", ["ana", ODD]), ("gpu", [A, GONE])],
)
def test_each_grouping(usage_db, by, names):
    rows = usage_document(read.usage(usage_db, None, by))["rows"]
    told = [(row["name"], row["held_hours"], row["busy_hours"]) for row in rows]
    assert told == [(names[0], 2, 1), (names[1], 1, None)]


def test_the_tables_fit_and_names_stay_text(usage_db, capsys):
    print_history(history_document(read.history(usage_db, 0)) | {"truncated": True}, EPOCH)
    print_usage(usage_document(read.usage(usage_db, None, "owner")))
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 100
    assert ("\x1b" in out, out.count("[bold]")) == (False, 4)
    assert all(words in out for words in ("or later", "Only the latest", "(total)"))


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@x", " =1", "007", "1e5", "mar-1")),
        ("\t=1", "'\\t=1"),
        ("TRUE", "'TRUE"),
        *((name, name) for name in ("train", "maria", 'a,"b";=1', "Zoë")),
    ],
)
def test_names_stay_text_in_a_spreadsheet(name, cell):
    row = {
        "name": name,
        "held_hours": 1,
        "busy_hours": 1,
        "unknown_hours": 0,
        "unreserved_hours": 0,
    }
    assert list(csv.reader(usage_csv({"rows": [row]}).splitlines()))[1][0] == cell


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("history", "--at=teatime"), "write it like 7d"),
        (("history", "--at=1h", "--since=2h"), "cannot go with --since"),
        (("history", "--at=1h", "--until=2h"), "cannot go with --since or --until"),
        (("usage", "--since=2016-11", "--until=2016-11"), "must be later"),
        (("usage", "--json", "--csv"), "not both"),
    ],
)
def test_bad_options(agent, arguments, words):
    result = agent(*arguments)
    assert (result.returncode, words in result.stderr) == (2, True)


def test_a_damaged_database_is_no_empty_report(agent, usage_db):
    usage_db.write_text("x" * 5000)
    result = agent("usage", "--json")
    assert (result.returncode, result.stdout, "it is damaged" in result.stderr) == (3, "", True)
