"""The decisions that the Ansible role leaves to its scripts, and its description of itself."""

import re
import runpy
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest

from agent.model.snapshot import SourceFailure
from agent.model.stored import Pause
from agent.status.document import status_document
from agent.status.metrics import Metrics
from rig.scenes import PILE_UP, judge

ROOT = Path(__file__).parents[2]
ROLE = ROOT / "ansible/roles/swarm_gpu_agent"
gather, manager, readiness = (
    SimpleNamespace(**runpy.run_path(str(ROLE / f"files/{name}.py")))
    for name in ("gather", "manager", "readiness")
)
NO_NVML = (SourceFailure("nvml", "It hangs.", "Reboot."),)
LOST = {
    "gaps": (SourceFailure("nvml", "GPU 1 did not answer: GPU is lost.", "Reboot.", gpus=(1,)),),
    "lost": (1,),
}


@pytest.mark.parametrize(
    ("state", "role", "offered", "words"),
    [
        ("ready", "worker", ["a", "b"], ""),
        ("ready", "worker", ["a"], "The manager does not see gpu=b."),
        ("down", "worker", ["a", "b"], "The manager sees the node as down."),
        ("ready", "manager", ["a", "b"], "The other managers cannot reach it."),
    ],
)
def test_the_managers_view(state, role, offered, words):
    resources = [{"NamedResourceSpec": {"Kind": "gpu", "Value": value}} for value in offered]
    view = {
        "Status": {"State": state},
        "Spec": {"Role": role},
        "Description": {"Resources": {"GenericResources": resources}},
    }
    assert manager.mismatch(view, ["gpu=a", "gpu=b"]) == words


@pytest.mark.parametrize(
    ("fields", "evidence"),
    [
        ({}, "complete"),
        (LOST, "all-but-lost-gpus"),
        (LOST | {"lost": ()}, "missing"),
        (LOST | {"gaps": (*LOST["gaps"], *NO_NVML)}, "missing"),
        (LOST | {"gaps": (*LOST["gaps"], SourceFailure("docker", "It hangs.", ""))}, "missing"),
    ],
)
def test_status_tells_a_lost_gpu_from_other_blindness(fields, evidence):
    assert status_document(judge(**fields))["evidence"] == evidence


@pytest.mark.parametrize(
    ("fields", "swept_at", "is_ready"),
    [
        ({}, 1.0, True),
        ({}, 0.0, False),
        ({"gaps": NO_NVML}, 1.0, False),
        ({"pause": Pause(1.0)}, 0.0, True),
    ],
)
def test_a_daemon_is_ready_in_spite_of_drift_but_not_of_blindness(fields, swept_at, is_ready):
    assessment, registry = judge(*PILE_UP, **fields), CollectorRegistry()
    registry.register(Metrics(assessment, assessment.findings, last_good_sweep=swept_at))
    assert (readiness.daemon_trouble(generate_latest(registry).decode()) is None) is is_ready


@pytest.mark.parametrize(("fields", "is_ready"), [(LOST, True), ({"gaps": NO_NVML}, False)])
def test_a_lost_gpu_that_is_withheld_excuses_no_other_blindness(fields, is_ready):
    assessment, registry = judge(**fields), CollectorRegistry()
    registry.register(Metrics(assessment, assessment.findings))
    trouble = readiness.daemon_trouble(generate_latest(registry).decode(), has_lost_gpu=True)
    assert (trouble is None) is is_ready


@pytest.mark.parametrize(("python", "unmet"), [("3.10", ["backport>=1"]), ("3.12", [])])
def test_requirements_are_judged_by_the_nodes_python(tmp_path, python, unmet):
    needs = ["backport>=1; python_version < '3.11'", "lint; extra == 'dev'", "Has.It"]
    wheels = {"top": needs, "has_it": ["colorama; sys_platform == 'win32'"]}
    for name, lines in wheels.items():
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            metadata = "".join(f"Requires-Dist: {line}\n" for line in lines)
            wheel.writestr(f"{name}-1.dist-info/METADATA", metadata)
    assert gather.unmet(list(tmp_path.iterdir()), gather.Target(python, "x86_64", "2.35")) == unmet


def test_a_change_to_anything_in_the_wheel_makes_a_new_release():
    wheel = (ROOT / "pyproject.toml").read_text().partition("force-include]\n")[2]
    included = re.findall(r'^"(.+?)" =', wheel.partition("\n\n")[0], re.MULTILINE)
    assert {*included, "agent", "pyproject.toml", "README.md"} == set(gather.SOURCES)


def test_every_variable_is_specified_and_in_the_manual():
    defaults = set(yaml.safe_load((ROLE / "defaults/main.yml").read_text()))
    specs = yaml.safe_load((ROLE / "meta/argument_specs.yml").read_text())["argument_specs"]
    manual = re.findall(r"^\| `(swarm_gpu_agent_\w+)`", (ROOT / "docs/fleet.md").read_text(), re.M)
    assert defaults == set(specs["main"]["options"]) == set(manual) - {"swarm_gpu_agent_batch"}


def test_the_example_inventory_has_hosts_and_nothing_else():
    inventory = yaml.safe_load((ROOT / "ansible/inventory.example.yml").read_text())
    assert {name: list(group) for name, group in inventory.items()} == {
        "swarm_managers": ["hosts"],
        "gpu_nodes": ["hosts"],
    }
    assert not any(any(group["hosts"].values()) for group in inventory.values())
