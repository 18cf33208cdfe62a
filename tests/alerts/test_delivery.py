import io
import time
from collections import Counter

import pytest

from agent.alerts.delivery import Sender, asked_wait, with_jitter
from agent.config.reader import parse_config
from agent.config.schema import Receiver
from agent.util import log
from agent.util.errors import ConfigError
from rig.receiver import receiving
from rig.wait import wait_for


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def logged():
    log.configure(lines := io.StringIO())
    return lines


def deliver(*messages, **settings):
    tally = Counter()
    sender = Sender("hook", Receiver(retry_after=0.05, **settings), tally)
    for message in messages:
        sender.send(message)
    sender.close()
    sender.join(30)
    return {outcome: count for (_, outcome), count in tally.items() if count}


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ([], {"sent": 1}),
        ([503, 429], {"failed": 2, "sent": 1}),
        ([500] * 9, {"failed": 5, "dropped": 1}),
        ([404], {"failed": 1, "dropped": 1}),
        ([307], {"failed": 1, "dropped": 1}),
    ],
)
def test_retries_are_bounded(receiver, logged, statuses, expected):
    receiver.statuses = list(statuses)
    assert deliver({"n": 1}, url=receiver.url) == expected
    assert logged.getvalue().count("delivery_failed") == bool(statuses)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        (" 7 ", 7),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thursday, 01-Jan-70 00:02:00 GMT", 20),
        ("Thu Jan  1 00:02:00 1970", 20),
        ("Thu, 01 Jan 1970 01:02:00 +0100", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 180),
        pytest.param("9" * 5000, 180, id="huge"),
        *((junk, 0) for junk in ("", "-1", "nan", "soon", "Thu, 99 Jan 1970 00:02:00 GMT")),
    ],
)
def test_retry_after_is_read_and_capped(header, seconds):
    assert asked_wait(header, now=100) == seconds


def test_jitter_only_lengthens_a_wait():
    waits = {with_jitter(100) for _ in range(100)}
    assert 100 <= min(waits) < max(waits) <= 125


@pytest.mark.parametrize("statuses", [[429], [500] * 4 + [429]], ids=["a retry", "the next"])
def test_no_message_comes_sooner_than_the_receiver_asked(receiver, logged, statuses):
    times = []

    def note(*_request):
        times.append(time.monotonic())
        receiver.retry_after = "1" if receiver.statuses == [429] else None

    receiver.statuses, receiver.on_body = list(statuses), note
    deliver(1, 2, url=receiver.url)
    assert times[len(statuses)] - times[len(statuses) - 1] >= 1


def test_secrets_come_from_files_and_stay_out_of_the_log(receiver, logged, tmp_path):
    url, headers = tmp_path / "url", tmp_path / "headers"
    url.write_text(f"{receiver.url}/hunter2\r\n", encoding="utf-8-sig")
    headers.write_text("# ops\r\nAuthorization: Bearer hunter2\r\n\r\n")
    assert deliver({}, url_file=url, headers_file=headers) == {"sent": 1}
    path, sent_headers, _ = receiver.requests[0]
    assert (path, sent_headers["Authorization"]) == ("/hunter2", "Bearer hunter2")

    headers.write_text("hunter2")
    assert deliver({}, url_file=url, headers_file=headers)["dropped"]
    assert deliver({}, url_file=url, headers={"Token": "hunter2\n"})["dropped"]
    receiver.answering.clear()
    assert deliver({}, url_file=url, timeout=0.05)["dropped"]
    assert "ReadTimeout" in logged.getvalue()
    assert "hunter2" not in logged.getvalue()


@pytest.mark.parametrize("entry", ["url: hooks/hunter2", "https://h/hunter2", "url: [hunter2"])
def test_config_errors_quote_no_secret(entry):
    with pytest.raises(ConfigError) as error:
        parse_config(f"alerts:\n  webhooks:\n    - {entry}", "config.yaml")
    assert "hunter2" not in str(error.value)


def test_a_stalled_receiver_costs_the_oldest_messages_and_no_waiting(receiver, logged):
    receiver.answering.clear()
    tally = Counter()
    sender = Sender("hook", Receiver(url=receiver.url, timeout=60), tally)
    sender.send(0)
    wait_for(lambda: receiver.requests, "the first request")
    for number in range(1, 151):
        sender.send(number)
    assert tally["hook", "dropped"] == 50
    receiver.answering.set()
    sender.close()
    sender.join(30)
    assert [body for *_, body in receiver.requests] == [0, *range(51, 151)]
