"""Every file that a release has stored must open whole. Add samples here; never edit one."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from agent.alerts.notifier import open_stores
from agent.alerts.records import AlertState
from agent.allocation import formats
from agent.cluster import lessors
from agent.config.sections import settings_of
from agent.host import snapshot_file
from agent.host.state_files import Stores
from agent.host.store import Store
from agent.host.watched_config import LAST_GOOD_FILE, LastGood
from agent.jobs import label
from agent.verify.open_findings import has_ended
from rig.scenes import config, judge, snapshot

V1 = Path(__file__).with_name("v1")
PATHS = config(paths={"state": V1, "run": V1}).paths
STORES = {
    store.path.name: store
    for store in (*vars(Stores(PATHS)).values(), *open_stores(PATHS), lessors.store(PATHS))
}


def assert_kept(stored, loaded):
    """A later release may add to a record, but must lose nothing of it."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"version", "schema"}:
            assert_kept(stored[key], loaded[key])
    elif isinstance(stored, list):
        assert len(stored) <= len(loaded)
        for pair in zip(stored, loaded, strict=False):
            assert_kept(*pair)
    else:
        assert stored == loaded


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_state_files(store):
    assert_kept(json.loads(store.path.read_text()), asdict(store.read()))


def test_the_last_good_config():
    stored = Store(V1 / LAST_GOOD_FILE.name, LastGood()).read()
    assert config(**stored.settings).usage.keep == 36500 * 86400


def test_the_longest_durations_come_back_from_a_snapshot(tmp_path):
    settings = config(usage={"keep": "36500d"}, respond={"grace": "0.00001"})
    (tmp_path / "saved").write_text(snapshot_file.dumps(snapshot(), settings))
    assert snapshot_file.read(tmp_path / "saved")[1].usage == settings.usage


def test_alerts_with_incidents_successors_and_newer_codes():
    store = Store(V1 / "alerts-with-incidents.json", AlertState())
    assert_kept(json.loads(store.path.read_text()), asdict(store.read()))


@pytest.mark.parametrize("name", ["snapshot.json", "snapshot-with-setup.json"])
def test_a_snapshot(name):
    saved, its_config = snapshot_file.read(V1 / name)
    loaded = asdict(saved) | {"config": its_config and settings_of(its_config)}
    assert_kept(json.loads((V1 / name).read_text()), loaded)


@pytest.mark.parametrize(
    ("name", "load", "dump"),
    [
        (formats.CLAIM_FILE, formats.load_claim, formats.dump_claim),
        (formats.INVENTORY_FILE, formats.load_inventory, formats.dump_inventory),
        ("waiter.json", formats.load_waiter, formats.dump_waiter),
        (formats.FATES_FILE, formats.load_fates, formats.dump_fates),
        ("refusal.json", formats.load_refusal, formats.dump_refusal),
        ("inventory-with-mig.json", formats.load_inventory, formats.dump_inventory),
    ],
)
def test_the_gates_files(name, load, dump):
    data = (V1 / name).read_bytes()
    assert_kept(json.loads(data), json.loads(dump(load(data))))


def test_a_finding_code_from_a_later_release_is_no_damage(tmp_path):
    document = json.loads((V1 / "alerts.json").read_text())
    document["open"][0]["finding"]["code"] = "yet-to-come"
    (tmp_path / "alerts.json").write_text(json.dumps(document))
    (alert,) = open_stores(config(paths={"state": tmp_path}).paths)[0].read().open
    assert alert.finding.code == "yet-to-come"
    assert has_ended(alert.finding, judge(containers=None))


def test_a_jobs_label():
    text = (V1 / "job-label.json").read_text()
    assert_kept(json.loads(text)["job"], asdict(label.load(text, "train")))
