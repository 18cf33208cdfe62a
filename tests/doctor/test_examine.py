# ruff: noqa: E501 - one case a line
import json
from dataclasses import replace

import pytest

from agent.model.setup import CdiSpecs, UnitState
from agent.model.snapshot import Gpu, Mig, SourceFailure
from rig.scenes import GONE, VARIABLE, A, B, config
from tests.doctor.cases import ON_PAPER
from tests.doctor.paper_node import HEALTHY, HEALTHY_TOML, KEY, RUNTIMES, PaperNode

GATED = {
    "default-runtime": "swarm-gpu-gate",
    "runtimes": RUNTIMES | {"swarm-gpu-gate": {"path": "/gate"}},
}
SHIM = {
    "runtimeType": "io.containerd.runc.v2",
    "options": {"BinaryName": "nvidia-container-runtime"},
}
NFTABLES = {"firewall-backend": "nftables"}
LEGACY = HEALTHY_TOML + '[nvidia-container-runtime]\nmode = "legacy"\n'


def settings(changes=None, without=()):
    return {k: v for k, v in (HEALTHY | (changes or {})).items() if k not in without}


def in_cdi_mode(*names):
    return {"toolkit": {"mode": "cdi", "cdi": CdiSpecs("nvidia.yaml", names)}}


def listing(*entries):
    return {"settings": settings({KEY: [e if "=" in e else f"NVIDIA-GPU={e}" for e in entries]})}


@pytest.mark.parametrize("name", ON_PAPER)
def test_field_cases(tmp_path, name):
    node, causes = PaperNode.from_case(tmp_path, name)
    assert node.codes() == sorted(causes)
    diagnosis = node.examine()
    assert all(diagnosis.steps_for(fault) for fault in diagnosis.faults)


# fmt: off
KINDS_OF_FAULT = [
    ({}, ""),
    (listing(A.upper(), f" NVIDIA-GPU = {B} "), ""),
    (listing(A, B, "GPU_MEMORY=80", "AMD-GPU=2", "fpga=GPUish", "AMD_GPU=GPU-378041e1ada60155"), ""),
    (listing(A), "missing-gpu"),
    (listing(A) | {"gpus": (A,)}, ""),
    (listing(GONE), "stale-uuid"),
    (listing("all"), "stale-uuid"),
    (listing(A[4:], B), "missing-gpu stale-uuid"),
    (listing(A[:12], A, B), "duplicate-uuid truncated-uuid"),
    (listing(A[:12].upper()), "missing-gpu truncated-uuid"),
    (listing(f"{A}::0", f"{A}::1", B), "stale-uuid"),
    (listing(A, B, f"gpu={A}"), "duplicate-uuid swarm-resource-mismatch"),
    (listing(A, "1"), "count-not-uuid missing-gpu unparsable-resources"),
    (listing(A, B, "VRAM=1", "VRAM=2"), "unparsable-resources"),
    (listing(A, B, "a=b=c"), "unparsable-resources"),
    (listing("VRAM=80"), "not-advertised"),
    (listing("cuda=2") | {"toml": 'swarm-resource = "DOCKER_RESOURCE_CUDA"'}, "count-not-uuid"),
    (listing(f"a={A}", f"b={B}") | {"toml": 'swarm-resource="DOCKER_RESOURCE_A, DOCKER_RESOURCE_B"'}, ""),
    ({"settings": settings({KEY: [A, B]})}, "unparsable-resources"),
    ({"settings": settings({KEY: f"NVIDIA-GPU={A}"})}, "missing-gpu unparsable-resources"),
    ({"settings": settings({KEY: {"NVIDIA-GPU": [A, B]}})}, "unparsable-resources"),
    ({"settings": settings({KEY: [{"NVIDIA-GPU": A}]})}, "unparsable-resources"),
    (listing("NVIDIA-A100=2") | {"toml": ""}, "count-not-uuid swarm-resource-unset"),
    (listing("GPU0=1", "GPU1=1"), "count-not-uuid swarm-resource-mismatch"),
    (listing(f"cuda={A[4:]}"), "stale-uuid swarm-resource-mismatch"),
    (listing(A, B, "GPU0=1"), ""),
    ({"settings": settings({"host-gateway-ip": "192.0.2.1"})}, ""),
    ({"settings": settings({"runtimes": {"nvidia": {"path": "/gone/nvidia-container-runtime"}}})}, "runtime-missing"),
    ({"flags": "--default-runtim=nvidia --exec-root=/x --containerd=/y"}, "misspelled-key"),
    ({"toml": LEGACY.replace("legacy", "Legacy")}, "invalid-toml"),
    ({"toml": LEGACY.replace("legacy", "jit-cdi"), "version": "1.17.9"}, "invalid-toml"),
    ({"toml": LEGACY.replace("legacy", "jit-cdi")}, ""),
    ({"toml": HEALTHY_TOML + '[nvidia-container-cli]\nno-cgroups = "false"'}, "invalid-toml"),
    ({"settings": settings({KEY: []})}, "not-advertised"),
    ({"settings": None, "toml": None, "version": None}, "not-advertised runtime-missing swarm-resource-unset"),
    ({"settings": settings({"node_generic_resources": [f"gpu={A[:12]}"]}, [KEY])},
     "missing-gpu misspelled-key not-advertised swarm-resource-mismatch truncated-uuid"),
    ({"settings": settings({"node-generic-resource": HEALTHY[KEY]})}, "misspelled-key"),
    ({"settings": settings({"defaultRuntime": "nvidia"}, ["default-runtime"])}, "misspelled-key runtime-not-default"),
    ({"settings": settings({"runtime": RUNTIMES}, ["runtimes"])}, "misspelled-key runtime-missing"),
    ({"settings": settings({"runtimes": {"nvidia": RUNTIMES["nvidia"] | {KEY: HEALTHY[KEY]}}}, [KEY])},
     "misspelled-key not-advertised"),
    ({"settings": settings({"exec-opt": ["native.cgroupdriver=cgroupfs"]})}, "misspelled-key"),
    ({"settings": settings({"exec-root": "/x", "default-ulimits": {}, "log-opts": {}, "dns": []})}, ""),
    ({"settings": settings({"default-runtime": "nvida"})}, "runtime-not-default"),
    ({"settings": settings({"default-runtime": "gpu", "runtimes": {"gpu": RUNTIMES["nvidia"]}})}, ""),
    ({"settings": settings({"runtimes": {"nvidia": {"path": "nvidia-container-runtime-hook"}}})}, "runtime-missing"),
    ({"settings": settings({"live-restore": False})}, ""),
    ({"flags": "--live-restore"}, "live-restore"),
    ({"flags": "--live-restore=false"}, ""),
    ({"flags": "-H fd://", "settings": settings({"hosts": ["tcp://127.0.0.1:2375"]})}, "flag-file-conflict"),
    ({"flags": "--add-runtime=x=/usr/bin/x"}, ""),
    ({"flags": "--add-runtime=nvidia=/gone/nvidia"}, ""),
    ({"flags": "--add-runtime=NVIDIA=nvidia-container-runtime", "settings": settings(None, ["runtimes"])}, ""),
    ({"settings": settings({"runtimes": {"nvidia": SHIM}})}, ""),
    ({"settings": settings({"runtimes": {"nvidia": SHIM | RUNTIMES["nvidia"]}})}, "invalid-setting"),
    ({"settings": settings({"runtimes": {"nvidia": {"runtimeType": "io.containerd.runc.v2"}}})}, "runtime-missing"),
    ({"settings": settings({"runtimes": RUNTIMES | {"runc": {"path": "runc"}}})}, "invalid-setting"),
    ({"settings": settings({"default-runtime": "gpu", "runtimes": {"gpu": {"path": "wrap"}}}), "toolkit": {"program": "wrap"}}, ""),
    ({"settings": settings({"exec-opts": ["native.cgroupdriver=cgroup"]})}, "invalid-setting"),
    ({"flags": "--firewall-backend=nftables"}, "swarm-refuses-setting"),
    ({"flags": "--firewall-backend=nftables --feature=swarm-nftables=true"}, ""),
    ({"flags": "--iptables=false", "settings": settings(NFTABLES)}, ""),
    ({"settings": settings(NFTABLES | {"features": {"swarm-nftables": False}})}, "swarm-refuses-setting"),
    ({"settings": settings(NFTABLES | {"features": {"swarm-nftables": True}})}, ""),
    ({"settings": settings(NFTABLES | {"iptables": False})}, ""),
    ({"settings": settings({"firewall-backend": "iptables"})}, ""),
    ({"settings": settings({"cluster-store": "consul://x"})}, "swarm-refuses-setting"),
    ({"toml": LEGACY + "[nvidia-container-cli]\nno-cgroups = true", "driver": "systemd", "toolkit": {"in_user_namespace": True}}, ""),
    ({"toml": "", "toolkit": {"version": None, "lost_at": "/wrapper", "hides_toolkit": True}}, "evidence-missing"),
    (in_cdi_mode(A, B), ""),
    (in_cdi_mode("0", "1", A), "cdi-name-missing"),
    ({"toolkit": {"mode": "cdi", "cdi": CdiSpecs("nvidia.yaml", None)}}, "evidence-missing"),
    ({"settings": "{,}", "toml": ""}, "invalid-json swarm-resource-unset"),
    ({"settings": "[" * 5000}, "invalid-json"),
    ({"version": None}, "toolkit-missing"),
    ({"toml": "swarm-resource = DOCKER_RESOURCE_GPU"}, "invalid-toml"),
    ({"toml": "\ufeff" + HEALTHY_TOML.replace("\n", "\r\n")}, ""),
    ({"toml": 'swarm-resource = ""'}, "swarm-resource-unset"),
    ({"toml": f'swarm_resource = "{VARIABLE}"'}, "swarm-resource-unset"),
    ({"toml": f'swarm-resource = "{VARIABLE.lower()}"'}, "swarm-resource-mismatch"),
    ({"toml": 'swarm-resource = "gpu"', "settings": settings(None, [KEY])}, "not-advertised swarm-resource-mismatch"),
    ({"toml": '[a.b]\nswarm-resource = "X"'}, "swarm-resource-mismatch swarm-resource-misplaced"),
    ({"toml": HEALTHY_TOML + '[a]\nswarm-resource = "X"'}, ""),
    ({"toml": HEALTHY_TOML + "[nvidia-container-cli]\nno-cgroups = true"}, ""),
    ({"toml": LEGACY + "[nvidia-container-cli]\nno-cgroups = true", "driver": "systemd"}, "no-cgroups reload-revokes-access"),
    ({"toml": LEGACY, "driver": "systemd", "flags": "--exec-opt native.cgroupdriver=cgroupfs"}, ""),
    ({"version": "1.19.0~rc.1"}, "toolkit-ignores-swarm"),
    ({"version": "1.18.2", "toml": ""}, "swarm-resource-unset toolkit-ignores-swarm"),
]
# fmt: on


@pytest.mark.parametrize(("node", "codes"), KINDS_OF_FAULT)
def test_each_kind_of_fault(tmp_path, node, codes):
    node = PaperNode(tmp_path, **node)
    assert node.codes() == sorted(codes.split())
    diagnosis = node.examine()
    assert all(diagnosis.steps_for(fault) for fault in diagnosis.faults)


def test_what_the_gate_cures_is_no_fault_behind_it(tmp_path):
    short = settings(GATED | {KEY: [f"gpu={A[:12]}::0", f"gpu={A[:12]}::1", f"gpu={B}"]})
    diagnosis = PaperNode(tmp_path, short, toml="", version="1.18.1").examine()
    assert diagnosis.faults == ()
    assert "toolkit-ignores-swarm" in diagnosis.notes[0]
    node = PaperNode(tmp_path, settings(GATED | {KEY: ["gpu=2"]}), LEGACY, driver="systemd")
    assert node.codes() == ["count-not-uuid", "reload-revokes-access"]


def test_a_gate_that_is_only_configured_cures_nothing_yet(tmp_path):
    diagnosis = PaperNode(tmp_path, version="1.18.1", gate={"enabled": True}).examine()
    assert [fault.code for fault in diagnosis.faults] == ["toolkit-ignores-swarm"]
    assert [step.kind for step in diagnosis.steps] == ["sync"]


def test_the_advice_for_toolkit_1_18(tmp_path):
    (step,) = PaperNode(tmp_path, version="1.18.1").examine().steps
    assert all(
        words in step.text + step.otherwise
        for words in ("1.19.0", "gate", '"legacy"', "daemon-reload")
    )


def test_gpus_that_are_kept_from_swarm_are_not_missing(tmp_path):
    node = PaperNode(tmp_path, **listing(A))
    node.config = replace(node.config, gpus=replace(node.config.gpus, exclude=(B,)))
    assert node.codes() == []


def test_faults_have_their_file_and_line(tmp_path):
    toml = '# a comment\n\n[nvidia-ctk]\n"swarm-resource" = "X"\n'
    node = PaperNode(tmp_path, settings({KEY: [f"x={A}", f"x={GONE}"], "live-restore": True}), toml)
    places = {fault.code: fault.places[0] for fault in node.examine().faults}
    lines = {file: file.read_text().split("\n") for file in (node.json_file, node.toml_file)}
    for code, file, words in (
        ("stale-uuid", node.json_file, GONE),
        ("live-restore", node.json_file, "live-restore"),
        ("swarm-resource-misplaced", node.toml_file, "swarm-resource"),
    ):
        assert places[code].file == str(file)
        assert words in lines[file][places[code].line - 1]


def test_without_nvml_no_uuid_is_called_stale_or_dropped(tmp_path):
    node = PaperNode(tmp_path, **listing(GONE))
    blind = {
        "gpus": (),
        "gpus_complete": False,
        "gaps": (SourceFailure("nvml", "It hung.", "Look."),),
    }
    diagnosis = node.examine(**blind)
    assert (node.codes(**blind), diagnosis.verdict) == (["evidence-missing"], "unknown")
    node = PaperNode(tmp_path, **listing("2"), toml="")
    assert not any(step.is_automatic for step in node.examine(**blind).steps)


def test_a_file_that_dockerd_has_not_loaded_is_not_yet_a_cure(tmp_path):
    node = PaperNode(tmp_path, settings({"default-runtime": "runc"}))
    node.json_file.write_text(json.dumps(HEALTHY))
    assert (node.codes(), node.examine().steps[0].needs) == (["runtime-not-default"], "reload")
    lingering = replace(node.engine, default_runtime="nvidia", live_restore=True)
    assert node.codes(engine=lingering) == ["restart-pending"]
    node.engine = replace(node.engine, resources=(), default_runtime="nvidia")
    assert (node.codes(), node.examine().steps[0].needs) == (["restart-pending"], "restart")


@pytest.mark.parametrize(
    ("values", "codes"),
    [(["all"], []), ([A, B], []), ([A[:12]], ["truncated-uuid"]), (["2"], ["count-not-uuid"])],
)
def test_on_wsl_all_is_right_and_so_is_a_uuid(tmp_path, values, codes):
    assert PaperNode(tmp_path, **listing(*values)).codes(wsl=True) == codes


def test_mig_instances_are_wanted_and_their_parent_is_not(tmp_path):
    first, second = (uuid.replace("GPU", "MIG") for uuid in (B, GONE))
    gpus = tuple(
        Gpu(uuid, 0, 0, "H100", mig=Mig(A, n, n, 0)) for n, uuid in enumerate((first, second))
    )
    assert PaperNode(tmp_path, **listing(first, second)).codes(gpus=gpus) == []
    assert PaperNode(tmp_path, **listing(first)).codes(gpus=gpus) == ["missing-gpu"]
    node = PaperNode(tmp_path, **listing(A), mig={"resource_kind": "MIG"})
    assert node.codes(gpus=gpus) == ["stale-uuid"]
    assert 'swarm-resource = "DOCKER_RESOURCE_MIG"' in node.examine(gpus=gpus).steps[-1].text


def test_replicas_that_await_the_gate_need_only_a_sync(tmp_path):
    node = PaperNode(tmp_path, **listing(f"{A}::0", f"{B}::0"), gate={"enabled": True})
    assert [step.kind for step in node.examine().steps] == ["sync"]


@pytest.mark.parametrize(
    ("names", "has_tegra_files", "is_tegra"),
    [
        (["Orin (nvgpu)"], False, True),
        (["NVIDIA Thor"], True, True),
        (["Orin (nvgpu)", "NVIDIA RTX A6000"], True, False),
        ([], True, True),
        ([], False, False),
    ],
)
def test_auto_is_csv_on_tegra_where_a_reload_takes_nothing(
    tmp_path, names, has_tegra_files, is_tegra
):
    node = PaperNode(
        tmp_path, version="1.16.2", driver="systemd", toolkit={"on_tegra": has_tegra_files}
    )
    codes = node.codes(
        gpus=tuple(replace(gpu, name=name) for gpu, name in zip(node.gpus, names, strict=False)),
        gpus_complete=bool(names),  # with no NVML there are no names
    )
    assert ("reload-revokes-access" in codes, "toolkit-ignores-swarm" in codes) == (
        not is_tegra,
        False,
    )


def test_a_mode_that_the_program_fixes_is_not_set_in_the_config(tmp_path):
    fixed = {"mode": "legacy", "mode_fixed_by": "/opt/nvidia-container-runtime.legacy.real"}
    (step,) = PaperNode(tmp_path, driver="systemd", toolkit=fixed).examine().steps
    assert (step.edits, "run /opt/nvidia-container-runtime in its place" in step.text) == ((), True)


@pytest.mark.parametrize(("changes", "is_told"), [({KEY: []}, True), ({KEY: ["x"]}, False)])
def test_a_failed_dockerd_is_told_unless_a_fault_explains_it(tmp_path, changes, is_told):
    node = PaperNode(tmp_path, settings(changes))
    setup = replace(node.snapshot().dockerd, stopped=True, unit=UnitState(has_failed=True))
    faults = node.examine(dockerd=setup, engine=None).faults
    assert any("dockerd has failed" in fault.message for fault in faults) is is_told


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        (listing(A), "`swarm-gpu-agent sync --restart-docker`"),
        (
            {
                "settings": settings(without=[KEY]),
                "flags": f"--node-generic-resource NVIDIA-GPU={A}",
            },
            "`systemctl restart docker`",
        ),
    ],
)
def test_the_restart_is_left_to_sync_where_it_would_do_it(tmp_path, arguments, command):
    assert command in PaperNode(tmp_path, **arguments).examine().steps[-1].text


def test_a_node_with_no_gpu_needs_no_toolkit(tmp_path):
    diagnosis = PaperNode(tmp_path, {}, toml=None, version=None, gpus=()).examine()
    assert (diagnosis.verdict, "has no GPU" in diagnosis.notes[0]) == ("ok", True)


@pytest.mark.parametrize(("lease", "is_blamed"), [("all", False), ([A, B], False), ([], True)])
def test_a_node_that_only_leases_is_not_blamed_while_its_gpus_are_unknown(
    tmp_path, lease, is_blamed
):
    node = PaperNode(tmp_path, settings(GATED, without=[KEY]))
    node.config = config(gpus={"lease": lease})
    assert ("not-advertised" in node.codes()) == is_blamed
    assert ("not-advertised" in node.codes(gpus=(), gpus_complete=False)) == is_blamed
