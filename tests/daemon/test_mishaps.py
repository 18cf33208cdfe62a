"""Everyday mishaps, in the real loop. Those that need a node are in tests/node/test_mishaps.py."""

import contextlib
import socket
import sqlite3
import time

import requests

from agent.demo.node import GPUS
from agent.host.state_files import Stores
from agent.model.stored import Cordon, Cordons, Pause
from agent.usage import read
from rig.scenes import GONE
from rig.wait import wait_for


def test_a_port_that_comes_free_is_taken(running):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        address = f"127.0.0.1:{squatter.getsockname()[1]}"
        running.start(metrics={"listen": address})
        running.ask()

    def scrape():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/metrics", timeout=10).ok

    wait_for(scrape, "the daemon to listen")
    assert len(running.logged("metrics_failed")) == 1


def test_a_stored_pause_that_ends_past_all_dates_has_no_end(running):
    Stores(running.config().paths).pause.update(lambda _: Pause(time.time(), 1e12))
    running.start()
    assert running.wait_for("paused")["until"] == ""


def test_a_swap_is_recorded_once_the_database_is_unlocked_and_holds_up_nothing(running):
    paths = running.config().paths
    running.start()
    cordons, path = Stores(paths).cordons, paths.state / "usage.db"
    wait_for(lambda: read.history(path, 0).entries, "the database")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        cordons.update(lambda _: Cordons((Cordon(GONE, GONE, since=time.time()),)))
        running.ask()
        swapped = Cordon(GONE, GONE, bus_id=GPUS[0].bus_id, since=time.time())
        cordons.update(lambda _: Cordons((swapped,)))
        running.pile_up()
        running.wait_for("finding_opened", code="wrong-gpu")
        wait_for(lambda: not cordons.read().cordons, "the cordon to end")
    running.stop()
    events = [entry.event for entry in read.history(path, 0).entries if entry.gpus == (GONE,)]
    assert (events, running.logged("state_failed")) == (["cordon", "uncordon"], [])
