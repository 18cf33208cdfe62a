"""Where `gate.enabled: auto` puts the gate in, and what it says where it does not."""

from dataclasses import replace

import pytest

from agent.allocation.formats import RUNTIME_NAME
from agent.model.places import FileLocation
from agent.model.setup import CdiSpecs, DockerdSetup, Toolkit, Unparsable
from agent.setup.gate_choice import is_wanted, why_off
from rig.scenes import BAD_TOOLKIT, ENGINE, UUIDS, config, snapshot

STOCK = {"dockerd": DockerdSetup(), "toolkit": BAD_TOOLKIT}
FLAG = {
    "flags": {"default-runtime": ("nvidia",)},
    "flag_places": {"default-runtime": (FileLocation("/etc/default/docker"),)},
}


def with_default(name, path):
    return DockerdSetup(settings={"default-runtime": name, "runtimes": {name: {"path": path}}})


def in_cdi_mode(names):
    return Toolkit("1.19.0", mode="cdi", cdi=CdiSpecs("/etc/cdi/nvidia.yaml", names))


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"dockerd": with_default("nvidia", "nvidia-container-runtime")},
        {"toolkit": in_cdi_mode(UUIDS)},
        {"dockerd": with_default(RUNTIME_NAME, "/gate"), "toolkit": None, "gpus": ()},
        {"dockerd": None, "engine": replace(ENGINE, default_runtime=RUNTIME_NAME)},
    ],
)
def test_it_goes_in_on_a_stock_node_and_stays_in(fields):
    node = snapshot(**STOCK | fields)
    assert (is_wanted(node, config()), why_off(node, config())) == (True, "")
    assert not is_wanted(node, config(gate={"enabled": False}))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"dockerd": DockerdSetup(managed_by="snap")}, "install Docker from its packages"),
        ({"dockerd": DockerdSetup(managed_by="nixos")}, "a file that NixOS builds"),
        ({"dockerd": DockerdSetup(**FLAG)}, "move that from /etc/default/docker"),
        ({"dockerd": DockerdSetup(gate_folder_is_closed=True)}, "set gate.path"),
        ({"dockerd": with_default("kata", "kata-runtime")}, 'away from "kata"'),
        ({"toolkit": None}, "unknown"),
        ({"toolkit": Toolkit(None, installed=False)}, "missing"),
        ({"toolkit": Toolkit("1.19.0", accepts_variables=False)}, "refuses requests"),
        ({"toolkit": Toolkit("1.19.0", mode="csv")}, "csv"),
        ({"toolkit": in_cdi_mode(("0", "1"))}, "CDI spec"),
    ],
)
def test_elsewhere_one_line_says_why_not_and_asking_overrules(fields, words):
    node = snapshot(**STOCK | fields)
    line = why_off(node, config())
    assert (is_wanted(node, config()), words in line, "To get it" in line) == (False, True, True)
    for asks in (config(gate={"enabled": True}), config(gpus={"replicas": 2})):
        assert (is_wanted(node, asks), why_off(node, asks)) == (True, "")


@pytest.mark.parametrize(
    "fields",
    [
        {"dockerd": None},
        {"dockerd": DockerdSetup(unparsable=Unparsable(FileLocation("f"), "it is cut short"))},
        {"gpus": ()},
    ],
)
def test_missing_evidence_puts_no_gate_in(fields):
    assert not is_wanted(snapshot(**STOCK | fields), config())
