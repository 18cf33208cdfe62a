"""`status --watch` in a real terminal, with no Docker. tests/node/test_status.py has the daemon."""

import os
import sys

import pytest

from rig.terminal import Terminal, on_host
from rig.wait import wait_for


@pytest.fixture
def watch(agent, driver, tmp_path):
    agent("config", "check")  # writes the config
    argv = (sys.executable, "-m", "agent", "--config", tmp_path / "config.yaml")
    with Terminal(on_host, *argv, "status", "--watch") as terminal:
        yield terminal


def test_it_follows_the_load_and_the_size_of_the_terminal(watch, driver):
    assert "UNKNOWN" in watch.wait_for("scanning by itself: no daemon runs")[0]
    driver.add_process(0, os.getpid(), memory=70 * 2**30)
    driver.set_work(os.getpid(), 100)
    watch.wait_for("▁█")
    watch.wait_for("70G/80G 100%")

    watch.resize(60, 8)
    rows = watch.wait_for("more below")
    assert ("UNKNOWN" in rows[0], "q quits" in rows[-1]) == (True, True)
    watch.resize(10, 1)
    wait_for(lambda: watch.rows()[0], "a frame of one row")
    watch.resize(120, 40)
    assert "more below" not in watch.wait_for(driver.gpus[1].uuid[:12])[-1]
    assert max(len(row.rstrip()) for row in watch.screen.display) <= 100


@pytest.mark.parametrize("keys", [b"q", b"\x03", b"\x1a\x1cq", None], ids=repr)
def test_however_it_ends_the_terminal_is_restored(watch, keys):
    watch.wait_for("q quits")
    assert not watch.is_restored()
    if keys:
        watch.type(keys)
    else:
        watch.process.terminate()
    assert (watch.exit_code(), watch.is_restored()) == (0, True)
    assert b"Traceback" not in watch.output


def test_a_look_that_hangs_is_called_stale_and_blocks_no_key(watch, driver):
    watch.wait_for("q quits")
    driver.hang("compute")
    watch.wait_for("STALE: no answer for")
    watch.type(b"q")
    assert watch.exit_code() == 0
    driver.heal()


def test_it_closes_nvml_for_a_pause_and_outlasts_a_bad_config(watch, agent, driver, tmp_path):
    watch.wait_for("q quits")
    assert driver.clients()
    agent("pause")
    watch.wait_for("keeps NVML closed")
    wait_for(lambda: not driver.clients(), "NVML to be closed")
    (tmp_path / "config.yaml").write_text("verfy: {}")
    watch.wait_for("Did you mean verify?")
    agent("resume")
    watch.wait_for("H100")


@pytest.mark.parametrize(
    ("flags", "why"),
    [(("--json",), "with --json"), (("--from", "x"), "with --from"), ((), "needs a terminal")],
)
def test_what_it_refuses(agent, flags, why):
    result = agent("status", "--watch", *flags)
    assert (result.returncode, why in result.stderr, result.stdout) == (2, True, "")
