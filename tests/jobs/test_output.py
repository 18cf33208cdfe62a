"""Each message of a log is printed once, however often the log is read."""

import pytest

from agent.jobs.rules.output import Message, Printed, Reading
from agent.util.durations import parse_timestamp


def message(second, data, stream=1):
    return Message(stream, b"2026-01-01T00:00:%02d.000000000Z" % second, data)


LINES = [message(10, b"a\n"), message(20, b"b\n", 2), message(30, b"a\n")]
LOGS = {
    "lines": LINES,
    "a long line": [message(10, b"x"), message(10, b"x"), message(10, b"x\n"), LINES[2]],
    "a progress bar": [
        message(10, b"1%", 2),
        message(10, b"2%", 2),
        message(40, b"epoch\n"),
        message(10, b"3%", 2),
        message(50, b"epoch\n"),
        message(10, b"4%\n", 2),
    ],
    "a clock that was set back": [message(30, b"a\n"), message(27, b"b\n"), message(31, b"c\n")],
}


def read(printed, log):
    """Returns what one request prints. Docker leaves out what is older than it asks for."""
    since, reading = printed.since(), Reading()
    given = [each for each in log if parse_timestamp(each.stamp.decode()) >= since]
    return [each for each in given if printed.take(each, reading)]


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
def test_a_reading_may_break_off_anywhere(log):
    for cut in range(len(log) + 1):
        printed = Printed()
        assert read(printed, log[:cut]) + read(printed, log) == log


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_a_node_may_answer_one_request_twice(cut):
    assert read(Printed(), LINES[:cut] + LINES) == LINES
