"""The real wrapper script alone: with its Python broken, and for containers that ask nothing."""

import json
import os
import subprocess
import sys

import pytest

from agent.allocation import formats
from agent.host import gate
from agent.model.setup import GateWrapper
from rig.scenes import BIG, VARIABLE, A, B
from tests.gate.test_runtime import VISIBLE
from tests.gate.test_waiting import Node

ARGUMENTS = ["sh", "-c", f'echo "env":["{VISIBLE}=0"]', f"{VISIBLE}=1"]


class Broken(Node):
    def install(self, **settings):
        places = str(self.wrapper), ("echo", "next"), str(self.inventory)
        settings = {"deny": False, "state_folder": str(self.folder)} | settings
        gate.install_wrapper(GateWrapper(*places, **settings))

    def break_python(self):
        self.wrapper.write_text(self.wrapper.read_text().replace(sys.executable, "/no/python"))

    def task(self, *env, name="new", is_task=True, **more):
        bundle = self.bundle(name)
        process = {"args": ARGUMENTS, "env": ['ODD="]\\', *env, f"{VISIBLE}=all"]}
        spec = {"process": process, "mounts": self.record(name, Managed=is_task), **more}
        (bundle / "config.json").write_text(json.dumps(spec, separators=(",", ":")))
        return self.finish(bundle, self.start(bundle))

    def cordon(self, uuid, name=formats.CORDONS_FILE):
        (self.folder / name).write_text(json.dumps({"version": 1, "cordons": [{"gpu": uuid}]}))


@pytest.fixture
def node(tmp_path):
    node = Broken(tmp_path)
    node.break_python()
    return node


@pytest.mark.parametrize("gpus", [(A,), (B, A), (BIG.uuid,)])
def test_a_task_gets_swarms_pick_alone_and_the_node_says_so(node, gpus):
    value = ",".join(gpus)
    process = node.task(f"{VARIABLE}={value}")["process"]
    assert (process["args"], process["env"][-1]) == (ARGUMENTS, f"{VISIBLE}={value}")
    claim = formats.load_claim((node.folder / "moby/new" / formats.CLAIM_FILE).read_bytes())
    assert (claim, gate.has_failed(node.folder)) == (formats.Claim("swarm", gpus, gpus), True)

    node.install()
    node.task("GPU_LEASE=monitor", name="mended")
    assert not gate.has_failed(node.folder)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda node: node.task(f"{VARIABLE}={B},{A}", name="holder"),
        lambda node: node.cordon(A),
        lambda node: node.cordon(A, formats.SPARE_PREFIX + formats.CORDONS_FILE),
        lambda node: node.offer(faulty=True),
        lambda node: node.offer(occupants=((1, "python"),)),
    ],
    ids=["held", "cordoned", "cordoned on a full disk", "faulty", "occupied"],
)
def test_it_gets_no_gpu_that_is_not_plainly_free(node, spoil):
    spoil(node)
    assert "Python failed" in node.task(f"{VARIABLE}={A}")


def test_another_gpus_trouble_is_no_obstacle_but_to_a_mig_instance(node):
    node.publish([formats.Card(A, 0), formats.Card(B, 1, faulty=True)])
    node.cordon(B)
    assert node.task(f"{VARIABLE}={A}")["process"]["env"][-1] == f"{VISIBLE}={A}"
    assert "Python failed" in node.task(f"{VARIABLE}={BIG.uuid}", name="instance")


@pytest.mark.parametrize(
    ("env", "more"),
    [
        ([f"{VARIABLE}={A}::1"], {}),
        ([f"{VARIABLE}={A},{A}"], {}),
        ([f"{VARIABLE}={A[:12]}"], {}),
        ([f"{VARIABLE}={A}", f"DOCKER_RESOURCE_MIG={BIG.uuid}"], {}),
        ([f"{VARIABLE}={A}", "GPU_LEASE=1"], {}),
        ([f"{VARIABLE}={A}"], {"is_task": False}),
        ([f"{VARIABLE}={A}"], {"annotations": {"cdi.k8s.io/x": "nvidia.com/gpu=all"}}),
    ],
    ids=["replica", "twice", "short", "two kinds", "lease", "no task", "outranked"],
)
def test_any_other_request_is_refused(node, env, more):
    assert "Python failed" in node.task(*env, **more)


@pytest.mark.parametrize("is_retired", [False, True])
def test_where_runc_was_the_default_only_a_claim_leads_to_nvidia(tmp_path, monkeypatch, is_retired):
    (runc := tmp_path / "runc").write_text("#!/bin/sh\necho runc\n")
    runc.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    node = Broken(tmp_path)
    node.install(keeps_runc=True)
    assert node.task(f"{VARIABLE}={A}", name="task")["process"]
    if is_retired:
        node.wrapper.write_text(gate.render_retired_wrapper(("echo", "next"), keeps_runc=True))
    assert gate.keeps_runc(node.wrapper)

    def goes_to(bundle, verb):
        return subprocess.check_output([node.wrapper, verb], cwd=bundle, text=True).split()[0]

    for number, env in enumerate([f"{VISIBLE}=all", "DOCKER_RESOURCE_FPGA=all"]):
        bundle = node.bundle(f"plain{number}", env)
        assert [goes_to(bundle, verb) for verb in ("create", "delete")] == ["runc", "runc"]
    assert (goes_to(tmp_path / "moby/task", "delete"), goes_to("/", "--version")) == ("next",) * 2
