"""Each kind of fault that needs no swarm, in the forms that stacks take, and its healthy twins."""

import pytest
import yaml

from agent.config.schema import Config
from agent.config.sections import build
from tests.stack.stacks import KIND, app, app_with, check, codes, reserves, stack_of

ONE, TWO = reserves(1), reserves(2)
VISIBLE, CUDA = "NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
UUID = "GPU-11111111-2222-3333-4444-555555555555"
SPEC = {"kind": KIND, "value": 1}
LISTED = [{"discrete_resource_spec": SPEC}]
NVIDIA = {"driver": "nvidia", "capabilities": ["gpu"]}
COMPUTES = {VISIBLE: "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
GLOBAL = {"deploy": {"mode": "global"}}
GPU_DEPLOY = f"x-gpu: &gpu {ONE['deploy']}\n"
GPU_SERVICE = f"x-gpu: &gpu {ONE}\n"


def reservations(**keys):
    return {"deploy": {"resources": {"reservations": keys}}}


def env(keys=None, /, **variables):
    return app(keys, environment=variables)


HEALTHY = {
    "no GPU": app(),
    "no services": "version: '3.8'\n",
    "all beside a reservation": env(ONE, **{VISIBLE: "all"}),
    "void beside a reservation": env(ONE, **{VISIBLE: "void"}),
    **{f"opts out by {v!r}": env({"image": "cuda"}, **{VISIBLE: v}) for v in ("void", "none", "")},
    "CPU only": env({"image": "nvidia/cuda:12.4.1-base"}, **{CUDA: ""}),
    "CPU only by -1": env({"image": "cuda"}, **{CUDA: -1}),
    "own indexes": env(TWO, **{CUDA: "0,1"}),
    "indexes of two kinds": env(reserves(1, ("H100", 1)), **{CUDA: "1"}),
    "named but not set": app(ONE, environment=[CUDA, VISIBLE]),
    "left to the shell in the task": env(ONE, **{CUDA: "$$CARDS"}),
    "lease": env({"image": "cuda"}, GPU_LEASE=2, **{CUDA: 1, VISIBLE: "all"}),
    "shared lease": env(GPU_LEASE=1, GPU_LEASE_NAME="slot-{{.Task.Slot}}"),
    "lease that is switched off": env(ONE, GPU_LEASE="${LEASE:-}"),
    "monitor's lease": env({"image": "cuda"}, GPU_LEASE="monitor"),
    "exporter": env({"image": "nvcr.io/nvidia/k8s/dcgm-exporter:4"}, **{VISIBLE: "all"}),
    "nvidia-smi only": env(**{VISIBLE: "all"}, NVIDIA_DRIVER_CAPABILITIES="utility"),
    "global that only sees": env({"deploy": {"mode": "global"}}, **{VISIBLE: "all"}),
    "GPU in the owner's name": app(image="cuda-team/gpu-dashboard:1"),
    "barracuda": app(image="barracuda"),
    **{f"tagged {tag}": app(image=f"app:{tag}") for tag in ("no-gpu", "1-without-cuda")},
    "CPU only, with quotes left in": app(image="cuda", environment=[f'{CUDA}=""']),
    "monitor by its name": env({"image": "monitor"}, **{VISIBLE: "all"}),
    "GPU exporter that may compute": env({"image": "gpu_prometheus_exporter"}, **COMPUTES),
    "global exporter that may compute": env({"image": "exporter", **GLOBAL}, **COMPUTES),
    "zero of something else": app(reserves(1, ("VRAM", 0), ("SSD", 0))),
    "shares by memory": env(reserves(("VRAM", 20)), **{VISIBLE: "all"}),
    "MIG": app(reserves(("mig-1g.10gb", 1))),
    "a whole fraction": app(reserves(2.0)),
    "other devices": app(devices=["/dev/ttyUSB0:/dev/ttyUSB0"]),
    "slot as a rank": env(ONE, RANK="{{.Task.Slot}}", GPU_WORKER_ID="{{.Task.Slot}}"),
    "extensions": app(**{"x-compose": {"gpus": "all", **reserves(0)}}),
    "labels": app(labels={"gpus": "2", "generic_resources": "x"}),
    "unused anchor": f"x-bad: {reserves(0)}\n" + app(),
    "merge": app_with("deploy: {<<: *gpu, replicas: 2}", GPU_DEPLOY),
    "merge list": app_with("deploy: {<<: [*gpu, {resources: {}}]}", GPU_DEPLOY),
    "reservation emptied": app_with("deploy: {<<: *gpu, resources: {}}", GPU_DEPLOY),
    "template's deploy replaced": app_with("<<: *gpu\ndeploy: {replicas: 1}", GPU_SERVICE),
}

FAULTY = {
    "compose-only-key": [
        app(gpus="all"),
        app(gpus=[{"driver": "nvidia", "count": 2}]),
        app(runtime="nvidia", environment=[f"{VISIBLE}=all"]),
        app(reservations(devices=[NVIDIA])),
        app(deploy={"resources": {"limits": {"devices": [NVIDIA]}}}),
        app(deploy={"reservations": {"devices": [NVIDIA]}}),
        app(devices=[NVIDIA]),
    ],
    "misplaced-reservation": [
        app(generic_resources=LISTED),
        app(ONE["deploy"]),
        app(deploy={"generic_resources": LISTED}),
        app(deploy={"placement": {"generic_resources": LISTED}}),
        app(deploy={"resources": {"limits": {"generic_resources": LISTED}}}),
        app(reservations(discrete_resource_spec=SPEC)),
        app(reservations(generic_resources=LISTED[0])),
        app(reservations(generic_resources=[SPEC])),
        app(reservations(generic_resources=[f"{KIND}=1"])),
        app(reservations(generic_resources=[{"discrete_resource_spec": [SPEC]}])),
    ],
    "named-resource": [app(reservations(generic_resources=[{"named_resource_spec": SPEC}]))],
    "value-not-number": [app(reserves(value)) for value in ("1", "$N", "all", None, True, UUID)],
    "zero-value": [
        *(app(reserves(value)) for value in (0, 0.5, -1)),
        *(app(reserves((kind, 0))) for kind in ("gpu", "A100", "big")),
        app(reserves(("VRAM", 8), 0)),
    ],
    "unknown-kind": [app(reserves(("${KIND}", 1)))],
    "no-reservation": [
        env(**{VISIBLE: "${GPUS:-all}"}),
        env(**{CUDA: 1}),
        env(reserves(("SSD", 1)), **{VISIBLE: "all"}),
        env({"deploy": {"mode": "global"}}, NVIDIA_DRIVER_CAPABILITIES="compute,utility"),
        app(image="pytorch/pytorch:2.4.0-cuda12.4-cudnn9-runtime"),
        app(image="tensorflow/tensorflow:latest-gpu"),
        app(image="nvcr.io/nvidia/pytorch:24.01-py3"),
        env({"image": "traffic-monitor"}, **COMPUTES),
        app(volumes=["/dev/nvidia0:/dev/nvidia0"]),
        app(volumes=[{"type": "bind", "source": "/dev/nvidia0", "target": "/dev/nvidia0"}]),
        app_with("deploy: {<<: *gpu, resources: {reservations: {memory: 1G}}}", GPU_DEPLOY),
        app_with("deploy: {<<: [{resources: {limits: {memory: 1G}}}, *gpu]}", GPU_DEPLOY),
    ],
    "devices-ignored": [
        app(ONE, devices=["/dev/nvidia0:/dev/nvidia0"]),
        app(ONE, devices=["nvidia.com/gpu=all"]),
        app(devices=["/dev/dri:/dev/dri"]),
    ],
    "pinned-visible-devices": [
        *(env(ONE, **{VISIBLE: v}) for v in (0, "0, 1", "0:1", UUID, "MIG-1a", "nvidia.com/gpu=0")),
        env(GPU_LEASE=1, **{VISIBLE: 1}),
    ],
    "slot-as-index": [env(ONE, **{name: "{{ .Task.Slot }}"}) for name in (VISIBLE, CUDA, "GPU_ID")],
    "cuda-hides-gpu": [
        *(env(TWO, **{CUDA: value}) for value in ("", "${CARD}", -1, 2, "0,2", UUID)),
        env(GPU_LEASE=1, **{CUDA: 1}),
        app(ONE, environment=[f'{CUDA}=""']),
    ],
    "depends-on-cli": [
        app(reservations(memory="2Gi")),
        app_with("restart: no"),
        "version: '3.13'",
        app(oom_score_adj=-500),
        "version: '3'\n" + app(healthcheck={"start_interval": "1s"}),
        app(networks={"default": {"driver_opts": {"a": "b"}}}),
    ],
    "rejected": ["version: '3.12'\n" + app(oom_score_adj=-500)],
    "kind-repeated": [app(reserves(1, 1))],
    "lease-refused": [env(ONE, GPU_LEASE=1), env(GPU_LEASE=0), env(GPU_LEASE_NAME="x")],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_files_raise_nothing(name):
    assert codes(HEALTHY[name]) == []


@pytest.mark.parametrize(
    ("code", "text"),
    [
        pytest.param(code, text, id=f"{code}-{at}")
        for code, texts in FAULTY.items()
        for at, text in enumerate(texts)
    ],
)
def test_each_form_of_a_fault_has_its_one_finding(code, text):
    assert codes(text) == [code]


@pytest.mark.parametrize(
    ("keys", "advised"),
    [
        ({"gpus": 3}, reserves(3)),
        (reservations(gpu=2), TWO),
        ({"deploy": {"resources": {"limits": {"nvidia.com/gpu": "2"}}}}, TWO),
        ({"runtime": "nvidia"}, ONE),
        (reservations(devices=[NVIDIA | {"count": 2}]), TWO),
        (reservations(devices=[NVIDIA | {"device_ids": ["0", "3"]}]), TWO),
        (reservations(generic_resources=["H100=4"]), reserves(("H100", 4))),
        (reserves(("on", "${N:-2}")), reserves(("on", 2))),
        ({"runtime": "nvidia", **ONE}, None),
        ({"runtime": "runc"}, None),
        ({"runtime": "nvidia", "environment": {VISIBLE: "all", CUDA: "2,3"}}, TWO),
        ({"environment": {CUDA: "2,3"}}, TWO),
        ({"runtime": "nvidia", "image": "dcgm-exporter", "environment": [f"{VISIBLE}=all"]}, None),
        ({"gpus": "all", "image": "nvidia/dcgm-exporter"}, {"environment": {VISIBLE: "all"}}),
    ],
)
def test_the_advice_keeps_what_was_meant(keys, advised):
    (finding,) = check(app(keys)).findings
    assert yaml.safe_load(finding.lines) == advised


def test_each_entry_of_a_misplaced_list_is_advised():
    listed = reserves(2, ("VRAM", 8))["deploy"]["resources"]["reservations"]
    findings = check(app(deploy=listed)).findings
    assert [yaml.safe_load(each.lines) for each in findings] == [TWO, reserves(("VRAM", 8))]


def test_two_compose_keys_are_advised_one_reservation():
    findings = check(app(runtime="nvidia", gpus=2)).findings
    assert [yaml.safe_load(each.lines) for each in findings] == [None, TWO]


@pytest.mark.parametrize(("version", "is_old"), [("2.3", True), ("3.4", True), ("3", False)])
def test_the_advice_raises_a_version_that_has_no_reservations(version, is_old):
    finding = check(f"version: '{version}'\n" + app(runtime="nvidia")).findings[-1]
    assert ('version: "3.8"' in finding.fix) == is_old


@pytest.mark.parametrize("keys", [{}, {"runtime": "nvidia"}, {"gpus": "all"}])
def test_the_advice_removes_an_index_that_would_hide_the_reserved_gpu(keys):
    (finding,) = check(env(keys, **{CUDA: 1})).findings
    assert f"Remove {CUDA}" in finding.fix


def test_the_configs_kinds_are_gpus_and_are_advised():
    config = build(
        Config, {"resource_kind": "card", "gpus": {"kinds": {"high-mem": {"min_memory": "40GiB"}}}}
    )
    assert codes(app(reserves(("high-mem", 0))), config=config) == ["zero-value"]
    assert "kind: card" in check(app(gpus=1), config=config).findings[0].lines


def test_a_fault_in_an_anchor_is_told_for_each_service_at_the_anchors_line():
    text = f"x-gpu: &gpu\n  image: plain\n  deploy: {reserves(0)['deploy']}\nservices:\n"
    findings = check(text + "  a: *gpu\n  b: {<<: *gpu}\n").findings
    assert [(each.service, each.line.number) for each in findings] == [("a", 3), ("b", 3)]


def test_a_later_file_adds_to_the_reservations_and_cures_no_zero():
    (finding,) = check(app(reserves(0)), app(ONE)).findings
    assert (finding.code, finding.line.file) == ("zero-value", "0.yml")
    assert codes(app(image="cuda"), app(ONE)) == []
    assert codes(app(ONE), env(**{CUDA: 1})) == ["cuda-hides-gpu"]


def test_an_env_file_is_read_and_named():
    files = {"gpu.env": f"# cards\r\nTOKEN=x\r\n{CUDA}=1\r\n"}
    (finding,) = check(app(ONE, env_file="gpu.env"), env_files=files).findings
    assert (finding.code, finding.line) == ("cuda-hides-gpu", ("gpu.env", 3))
    assert codes(app(ONE, env_file=["gpu.env"], environment={CUDA: 0}), env_files=files) == []


def test_what_is_left_in_doubt_is_said():
    watcher = {"deploy": {"mode": "global"}, "image": "cuda"}
    report = check(stack_of(watcher=watcher, tenant={"environment": {"GPU_LEASE": 1}}))
    said = "\n".join(report.not_checked)
    assert "need a manager: There is none." in said
    assert "watcher should reserve" in said
    assert "leases of tenant" in said
