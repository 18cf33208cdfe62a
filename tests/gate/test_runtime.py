"""The real wrapper and gate, called as containerd calls them, on bundles in a scratch folder."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agent.allocation import formats
from agent.host.gate import counted_by_wrapper, install_wrapper, render_retired_wrapper
from agent.model.setup import GateWrapper
from agent.util.errors import AgentError
from rig.scenes import BIG, VARIABLE, A, B, C
from rig.wait import wait_for

VISIBLE = "NVIDIA_VISIBLE_DEVICES"


class Runtime:
    def __init__(self, folder):
        self.folder = folder
        self.wrapper = folder / "it's a gate"
        self.inventory = folder / "inventory.json"
        self.install()
        self.publish(
            [formats.Card(uuid, n, n, None, 1, VARIABLE) for n, uuid in enumerate((A, B, C))]
        )

    def install(self, deny=False, counted=()):
        install_wrapper(
            GateWrapper(str(self.wrapper), ("echo", "next"), str(self.inventory), deny, counted)
        )

    def publish(self, cards, **fields):
        scores = ((0,) * len(cards),) * len(cards)
        inventory = formats.Inventory(VARIABLE, "swarm", tuple(cards), scores, **fields)
        inventory = inventory._replace(state=str(self.folder))
        self.inventory.write_bytes(formats.dump_inventory(inventory))

    def bundle(self, name, *env, **more):
        bundle = self.folder / "moby" / name
        bundle.mkdir(parents=True)
        (bundle / "config.json").write_text(json.dumps({"process": {"env": env}, **more}))
        return bundle

    def start(self, bundle):
        flags = ["--root", "/r", "--log", bundle / "log.json", "--log-format", "json"]
        argv = [self.wrapper, *flags, "create", "--bundle", bundle, bundle.name]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, text=True, start_new_session=True, **pipes)

    def create(self, *env, name="new", **more):
        """The spec as the next runtime got it, or else the error that Docker would show."""
        bundle = self.bundle(name, *env, **more)
        return self.finish(bundle, self.start(bundle))

    def finish(self, bundle, process):
        output, _ = process.communicate(timeout=60)
        if process.returncode:
            assert (process.returncode, output) == (1, "")
            return json.loads((bundle / "log.json").read_text())["msg"]
        assert output.startswith("next --root /r ")
        return json.loads((bundle / "config.json").read_text())


@pytest.fixture
def runtime(tmp_path):
    return Runtime(tmp_path)


def visible(spec):
    (entry,) = (entry for entry in spec["process"]["env"] if entry.startswith(VISIBLE))
    return entry.partition("=")[2]


def node(minor):
    return {"type": "c", "major": 195, "minor": minor}


def test_the_edit_outranks_every_other_way_to_ask(runtime):
    spec = runtime.create(
        *(f"{VISIBLE}=all", f"{VARIABLE}={A}", "KEEP=é=1", f"{VISIBLE}=0", f"{VARIABLE}={B}"),
        annotations={"cdi.k8s.io/x": "nvidia.com/gpu=all", "cdi.k8s.io/y": "acme.com/nic=1"},
        mounts=[{"destination": "/var/run/nvidia-container-devices/all"}, {"destination": "/d"}],
        linux={
            "devices": [node(0), node(1), node(255)],
            "resources": {"devices": [{"allow": False}, node(0) | {"allow": True}]},
        },
        future={"big": 2**64 - 1},
    )
    assert spec == {
        "process": {"env": ["KEEP=é=1", f"{VARIABLE}={B}", f"{VISIBLE}={B}"]},
        "annotations": {"cdi.k8s.io/y": "acme.com/nic=1"},
        "mounts": [{"destination": "/d"}],
        "linux": {"devices": [node(1), node(255)], "resources": {"devices": [{"allow": False}]}},
        "future": {"big": 2**64 - 1},
    }


@pytest.mark.parametrize("entry", [f"{VISIBLE}=all", f"{VISIBLE}=none", "CUDA_VERSION=9.0"])
def test_deny_gives_void(runtime, entry):
    assert runtime.create(entry, name="allowed")["process"]["env"] == [entry]
    runtime.install(deny=True)
    assert visible(runtime.create(entry)) == "void"
    assert visible(runtime.create(entry, "GPU_LEASE=monitor", name="exporter")) == "all"


def test_deny_takes_out_the_nodes_that_docker_added_itself(runtime):
    runtime.install(deny=True)
    assert runtime.create(linux={"devices": [node(0)]})["linux"] == {"devices": []}


def test_a_mig_task_keeps_only_its_own_caps(runtime):
    def cap(minor):
        return {"type": "c", "major": 236, "minor": minor}

    def named(minor):
        return cap(minor) | {"path": f"/dev/nvidia-caps/nvidia-cap{minor}"}

    runtime.publish([formats.Card(BIG.uuid, 0, 1, profile="3g", mig_index=0, caps=(12, 13))])
    rules = [cap(minor) | {"allow": True} for minor in (12, 21)]
    linux = {"devices": [node(0), node(1), *map(named, (2, 12, 13, 21))]}
    spec = runtime.create(f"{VARIABLE}={BIG.uuid}", linux=linux | {"resources": {"devices": rules}})
    assert visible(spec) == BIG.uuid
    assert spec["linux"]["devices"] == [node(1), *map(named, (2, 12, 13))]
    assert spec["linux"]["resources"]["devices"] == rules[:1]


def test_a_uuid_that_swarm_named_twice_becomes_two_gpus(runtime):
    gpus = visible(runtime.create(f"{VARIABLE}={B},{B}")).split(",")
    assert (len(gpus), len(set(gpus)), B in gpus) == (2, 2, True)


def test_a_task_with_two_kinds_names_no_device_twice(runtime):
    spec = runtime.create(f"{VARIABLE}={A}", f"DOCKER_RESOURCE_MIG={BIG.uuid}")
    assert spec["process"]["env"] == [f"{VISIBLE}={A},{BIG.uuid}"]


@pytest.mark.parametrize(
    "entry", [f"{VARIABLE}=all", f"{VARIABLE}=all::1", f"{VARIABLE}={A}", "GPU_LEASE=1"]
)
def test_on_wsl_every_request_gives_all(runtime, entry):
    runtime.publish([formats.Card("all", 0, slots=2, lease="yes")])
    assert visible(runtime.create(entry)) == "all"


@pytest.mark.parametrize("value", ["all", A[4:]])
def test_another_resource_with_a_value_like_a_gpus_is_left_alone(runtime, value):
    entry = f"DOCKER_RESOURCE_FPGA={value}"
    assert runtime.create(entry)["process"]["env"] == [entry]


@pytest.mark.parametrize("damage", ["", "{", '{"version": 2}', '{"version": 1, "cards": 1}'])
def test_without_an_inventory_swarms_pick_is_pinned(runtime, damage):
    runtime.inventory.write_text(damage)
    assert visible(runtime.create(f"DOCKER_RESOURCE_GPU={B}::3")) == B


@pytest.mark.parametrize(
    ("files", "holds"),
    [
        ({"init.pid": "7"}, True),
        ({"options.json": '{"binary_name": "nvidia-container-runtime"}'}, True),
        ({formats.CLAIM_FILE: "damaged"}, True),
        ({"options.json": '{"binary_name": "GATE"}'}, False),
        ({"init.pid": "7", "config.json": ""}, False),
        (
            {"init.pid": "7", formats.CLAIM_FILE: formats.dump_claim(formats.Claim("swarm", (C,)))},
            False,
        ),
    ],
    ids=["before the gate", "around it", "damaged claim", "on its way", "no spec", "substituted"],
)
def test_what_a_sibling_holds(runtime, files, holds):
    sibling = runtime.bundle("old", f"{VARIABLE}={A}")
    for name, text in files.items():
        text = text.decode() if isinstance(text, bytes) else text
        (sibling / name).write_text(text.replace("GATE", str(runtime.wrapper)))
    (runtime.bundle(".deleted", f"{VARIABLE}={A},{B}") / "init.pid").touch()
    assert visible(runtime.create(f"{VARIABLE}={A}")) == (B if holds else A)


def test_32_creates_at_once_never_share(runtime):
    uuids = [f"GPU-{n:08x}{A[12:]}" for n in range(24)]
    runtime.publish([formats.Card(uuid, n, lease="yes") for n, uuid in enumerate(uuids)])
    bundles = [runtime.bundle(f"c{n}", "GPU_LEASE=1") for n in range(32)]
    processes = [runtime.start(bundle) for bundle in bundles]
    results = [runtime.finish(*pair) for pair in zip(bundles, processes, strict=True)]
    assert sorted(visible(spec) for spec in results if isinstance(spec, dict)) == uuids
    assert sum("0 of 24 are free" in message for message in results) == 8


def test_a_gate_killed_while_it_waits_leaves_the_spec_and_the_lock_alone(runtime):
    bundle = runtime.bundle("killed", f"{VARIABLE}={A}")
    before = (bundle / "config.json").read_bytes()
    lock = os.open(bundle.parent, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    process = runtime.start(bundle)
    inode = f":{bundle.parent.stat().st_ino} "
    wait_for(lambda: Path("/proc/locks").read_text().count(inode) == 2, "the gate to wait")
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    os.close(lock)
    assert [(file.name, file.read_bytes()) for file in bundle.iterdir()] == [
        ("config.json", before)
    ]
    assert visible(runtime.create(f"{VARIABLE}={A}")) == A


def test_with_python_broken_only_gpu_creates_fail(runtime):
    runtime.wrapper.write_text(runtime.wrapper.read_text().replace(sys.executable, "/no/python"))
    assert runtime.create("A=1", f"{VISIBLE}=all", "GPU_LEASE=", name="plain")["process"]
    assert "Python failed" in runtime.create(f"{VARIABLE}={A}")
    bundle = runtime.folder / "moby/new"
    for words in (["--version"], ["delete", "--force", "id"], ["run", "-b", "create"]):
        output = subprocess.check_output([runtime.wrapper, *words], cwd=bundle, text=True)
        assert output == " ".join(["next", *words]) + "\n"


@pytest.mark.parametrize("flags", [["-b", "DIR"], ["--bundle=/no", "-bundle=DIR"], []])
def test_the_bundle_is_found_as_runc_finds_it(runtime, flags):
    bundle = runtime.bundle("new", f"{VARIABLE}={A}")
    argv = [runtime.wrapper, "create", *(flag.replace("DIR", str(bundle)) for flag in flags), "id"]
    subprocess.run(argv, cwd="/" if flags else bundle, check=True, capture_output=True)
    assert visible(json.loads((bundle / "config.json").read_text())) == A


def test_a_stub_that_does_not_work_replaces_nothing(runtime):
    before = runtime.wrapper.read_text()
    for program in (shutil.which("false"), "no-such-runtime"):
        with pytest.raises(AgentError, match=program):
            install_wrapper(GateWrapper(str(runtime.wrapper), (program,), "", False))
    with pytest.raises(AgentError, match="the gate itself"):
        install_wrapper(GateWrapper(str(runtime.wrapper), (str(runtime.wrapper),), "", False))
    assert runtime.wrapper.read_text() == before


def test_with_python_broken_deny_stops_no_container_that_did_not_ask(runtime):
    runtime.install(deny=True)
    runtime.wrapper.write_text(runtime.wrapper.read_text().replace(sys.executable, "/no/python"))
    assert runtime.create(f"{VISIBLE}=void", linux={"devices": [node(0)]}, name="privileged")[
        "linux"
    ]
    assert "Python failed" in runtime.create(f"{VISIBLE}=all")


SLICE = "DOCKER_RESOURCE_1G.10GB"
COUNTED = (SLICE, VARIABLE)
NOT_GPUS = ["DOCKER_RESOURCE_VRAM=80", "DOCKER_RESOURCE_AMD-GPU=2", "DOCKER_RESOURCE_1GX10GB=1"]


@pytest.fixture
def counting(runtime):
    runtime.install(counted=COUNTED)
    cards = [formats.Card(uuid, n, n, counted_as=(VARIABLE,)) for n, uuid in enumerate((A, B, C))]
    runtime.publish([*cards, formats.Card(BIG.uuid, 3, 3, counted_as=(SLICE,))], counted=COUNTED)
    return runtime


def test_a_count_becomes_that_many_gpus(counting):
    first = counting.create(f"{VARIABLE}=2", *NOT_GPUS, name="first")
    assert first["process"]["env"] == [*NOT_GPUS, f"{VARIABLE}={B},{C}", f"{VISIBLE}={B},{C}"]
    both = counting.create(f"{VARIABLE}=1", f"{SLICE}=1", name="both")
    assert both["process"]["env"] == [f"{VISIBLE}={BIG.uuid},{A}"]
    assert "needs 1 GPU of NVIDIA-GPU, but 0 of 3 are free" in counting.create(f"{VARIABLE}=1")
    assert visible(counting.create(f"{VARIABLE}=0", name="none")) == "void"
    assert counted_by_wrapper(counting.wrapper) == COUNTED


def test_a_count_that_the_gate_was_not_told_of_is_left_alone(runtime):
    assert runtime.create(f"{VARIABLE}=1")["process"]["env"] == [f"{VARIABLE}=1"]
    assert counted_by_wrapper(runtime.wrapper) == ()


@pytest.mark.parametrize("deny", [False, True])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda r: r.inventory.unlink(), "no inventory"),
        (lambda r: r.inventory.write_text("{"), "no inventory"),
        (lambda r: r.publish([formats.Card(A, 0)]), "no inventory"),
        (
            lambda r: r.wrapper.write_text(r.wrapper.read_text().replace(sys.executable, "/no")),
            "Python",
        ),
        (
            lambda r: r.wrapper.write_text(render_retired_wrapper(("echo", "next"), COUNTED)),
            "uninstall",
        ),
    ],
    ids=["missing", "damaged", "from before counts", "no Python", "retired"],
)
def test_a_count_never_reaches_the_toolkit(counting, deny, damage, message):
    counting.install(deny, COUNTED)
    damage(counting)
    assert message in counting.create(f"{VARIABLE}=1", f"{VISIBLE}=all")
    assert message in counting.create(f"{SLICE}=1", f"{VARIABLE}={A}", name="beside a UUID")
    assert counting.create(*NOT_GPUS, name="others")["process"]["env"] == NOT_GPUS
    bundle = counting.folder / "moby/new"
    assert subprocess.check_output([counting.wrapper, "delete"], cwd=bundle) == b"next delete\n"


def test_the_gate_reads_the_cordons_as_the_agent_stores_them(runtime):
    cards = [formats.Card(uuid, n, substitute_for=VARIABLE) for n, uuid in enumerate((B, C))]
    runtime.publish(cards)
    cordons = runtime.folder / formats.CORDONS_FILE
    shutil.copy(Path(__file__).parents[1] / "formats/v1" / cordons.name, cordons)
    assert visible(runtime.create(f"{VARIABLE}={B}", name="first")) == C
    assert "GPU 0 is cordoned" in runtime.create(f"{VARIABLE}={C}", name="second")
    cordons.write_text("{")
    assert visible(runtime.create(f"{VARIABLE}={B}")) == B
