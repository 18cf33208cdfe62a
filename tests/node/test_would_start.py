"""Our verdict that dockerd would start, held against whether it does."""

import json
import random
import subprocess

import pytest

from rig.product import VENV
from rig.wait import wait_for

FILE = "/run/trial.json"
NO_NETWORK = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
KEY = "node-generic-resources"
PATH = {"path": "nvidia-container-runtime"}
SHIM = {"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": PATH["path"]}}
ADD_NVIDIA = "--add-runtime=nvidia=/usr/bin/nvidia-container-runtime"

# What a file, and the flags, may say on each subject. Which of it is legal is for dockerd to tell.
USUAL = {
    "runtimes": [
        ({"runtimes": {"nvidia": PATH}, "default-runtime": "nvidia"}, []),
        ({"runtimes": {"nvidia": PATH}, "default-runtime": "nvidia"}, [ADD_NVIDIA]),
        ({"runtimes": {"nvidia": SHIM}}, ["--default-runtime", "nvidia"]),
        ({"runtimes": {"crun": {"path": "crun"}}}, [ADD_NVIDIA, "--default-runtime=nvidia"]),
        ({"default-runtime": "io.containerd.runc.v2"}, []),
    ],
    "resources": [
        ({KEY: ["gpu=GPU-a", "gpu=GPU-b", "VRAM=80"]}, []),
        ({"node-generic-resource": ["gpu=GPU-a"]}, ["--node-generic-resource", "gpu=2"]),
    ],
    "labels": [({}, []), ({"labels": ["a=b"]}, []), ({}, ["--label", "a=b"])],
    "logs": [({"log-level": "INFO"}, ["-D"]), ({"log-opts": {"max-size": "1m"}}, [])],
    "cgroups": [({}, []), ({"exec-opts": ["native.cgroupdriver=cgroupfs"]}, [])],
}
RISKY = {
    "runtimes": [
        ({"default-runtime": "nvidia"}, []),
        ({"default-runtime": "nvidia"}, [ADD_NVIDIA]),
        ({"default-runtime": "io.containerd.kata.v2"}, []),
        ({"default-runtime": "runc"}, ["--default-runtime=runc"]),
        ({}, ["--default-runtime=nvidia"]),
        ({}, [ADD_NVIDIA, ADD_NVIDIA]),
        ({"runtimes": {"nvidia": PATH | {"runtimeType": SHIM["runtimeType"]}}}, []),
        ({"runtimes": {"nvidia": PATH | {"options": SHIM["options"]}}}, []),
        ({"runtimes": {"nvidia": SHIM | {"runtimeArgs": ["--debug"]}}}, []),
        ({"runtimes": {"nvidia": {}}}, []),
        ({"runtimes": {"nvidia": PATH["path"]}}, []),
        ({"runtimes": {"runc": PATH}}, []),
    ],
    "resources": [
        ({KEY: ["gpu=0", "gpu=1"]}, []),
        ({KEY: ["GPU-a"]}, []),
        ({KEY: ["gpu=GPU-a"]}, ["--node-generic-resource=gpu=GPU-b"]),
        ({}, ["--node-generic-resource=gpu=1", "--node-generic-resource=gpu=GPU-b"]),
        ({}, ["--node-generic-resources=gpu=1"]),
    ],
    "labels": [
        ({"labels": ["a"]}, []),
        ({"labels": ["a=b", "a=c"]}, []),
        ({"labels": "a=b"}, []),
        ({"labels": None}, []),
        ({"labels": []}, ["--label=a=b"]),
    ],
    "logs": [
        ({"log-level": "loud"}, []),
        ({"log-drivers": "local"}, []),
        ({"debug": "true"}, []),
        ({"debug": False}, ["-D"]),
        ({"registry-mirrors": ["mirror.example"]}, []),
        ({"registry-mirrors": ["HTTPS://mirror.example"]}, []),
        ({"proxies": {"no-proxy": "example.org"}}, []),
    ],
    "cgroups": [
        ({"exec-opts": ["native.cgroupdriver=cgroup"]}, []),
        ({"exec-opts": []}, ["--exec-opt", "native.cgroupdriver=cgroupfs"]),
        ({"bip": "192.0.2.1/24"}, []),
    ],
}
LIVE_RESTORE = [('{"live-restore": true}', []), ("{}", ["--live-restore"])]

VERDICTS = f"""
import json, pathlib, sys
from agent.config.schema import Docker
from agent.host.docker import daemon_json
from agent.host.docker.dockerd import DockerdProgram, parse_flags
from agent.model.setup import Launch
from agent.observe.would_start import obstacles_to_start

for text, flags in json.load(sys.stdin):
    (path := pathlib.Path("{FILE}")).write_text(text)
    launch = Launch("dockerd", str(path), parse_flags(flags))
    obstacles = obstacles_to_start(DockerdProgram(Docker()), launch, daemon_json.read(path), None)
    print(json.dumps(obstacles))
"""


def generated(seed):
    """Each risky choice once, among usual ones, so that no other fault hides its effect."""
    draw = random.Random(seed)
    varied = [(subject, choice) for subject in RISKY for choice in RISKY[subject]]
    varied += [("runtimes", choice) for choice in USUAL["runtimes"]]
    for subject, choice in varied:
        chosen = {each: draw.choice(choices) for each, choices in USUAL.items()} | {subject: choice}
        parts = draw.sample(list(chosen.values()), len(chosen))
        settings = {key: value for keys, _ in parts for key, value in keys.items()}
        yield json.dumps(settings), [word for _, words in parts for word in words]


def stop_docker(node, old):
    if old:
        node.run("kill", node.read("/run/docker.pid"))
        wait_for(lambda: not node.path("/run/docker.pid").exists(), "dockerd to stop")
    else:
        node.run("systemctl", "stop", "docker.socket", "docker.service")


def really_starts(node, text, flags):
    node.write(FILE, text)
    command = ["dockerd", "--config-file", FILE, *flags]
    with node.popen(*command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as dockerd:
        started = any("API listen on" in line for line in dockerd.stderr)
        dockerd.terminate()
        dockerd.communicate(timeout=60)
    return started


def outcomes(node, trials):
    """Whether each starts, having checked that we say the same."""
    trials = [(text, [*NO_NETWORK, *flags]) for text, flags in trials]
    answers = node.run(f"{VENV}/bin/python", "-c", VERDICTS, input=json.dumps(trials)).stdout
    ours = [json.loads(line) for line in answers.splitlines()]
    real = [really_starts(node, *trial) for trial in trials]
    compared = zip(trials, ours, real, strict=True)
    assert [(trial, causes) for trial, causes, starts in compared if starts == bool(causes)] == []
    return real


@pytest.mark.parametrize("old", [False, True], ids=["node", "old-node"])
def test_dockerd_starts_with_just_what_we_say_it_would(boot, old):
    node = boot(old=old)
    stop_docker(node, old)
    odd_files = [("", []), ("\ufeff{}", [])]
    real = outcomes(node, [*generated(seed=12), *odd_files, LIVE_RESTORE[0]])
    assert min(real.count(True), real.count(False)) >= 10

    node.restart_docker()
    node.init_swarm()
    stop_docker(node, old)
    assert outcomes(node, LIVE_RESTORE) == [False, False]
