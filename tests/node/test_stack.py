"""`stack check` against the real Docker: its reading of files, a swarm, and its own advice."""

import json
import re
from decimal import Decimal

import pytest
import yaml
from click.testing import CliRunner

from agent.cli.stack import check as check_command
from agent.cluster.swarm import read_swarm
from agent.config.schema import Docker
from agent.stack.rules.overlay import replicas_of
from rig.agent import swarm_with_agent
from rig.wait import wait_for
from tests.stack import readings
from tests.stack.stacks import CASES, KIND, app, check, codes, load, reserves

HOST_NETWORK = "networks: {host: {external: true}}\n"
REJECTING = {
    *("rejected", "compose-only-key", "misplaced-reservation"),
    *("named-resource", "value-not-number"),
}
FOLDER = "/srv/stack"


def docker_stack(node, verb, texts, *arguments, env=None):
    folder = node.path(FOLDER)
    folder.mkdir(exist_ok=True)
    for at, text in enumerate(texts):
        (folder / f"{at}.yml").write_text(text)
    files = [f"--compose-file={FOLDER}/{at}.yml" for at in range(len(texts))]
    return node.run("docker", "stack", verb, *files, *arguments, env=env, check=False)


def deploy(node, text, name, env=None):
    return docker_stack(node, "deploy", [text], "--resolve-image=never", name, env=env)


def as_read(service):
    return {
        "image": service.image.text,
        "mode": service.mode.text,
        "replicas": replicas_of(service),
        "restart": service.restart_condition,
        "orders": (service.update_order.text, service.rollback_order.text),
        "reserved": [(ask.kind, ask.count) for ask in service.reservations],
        "sizes": (service.needs.memory_bytes, service.needs.nano_cpus),
        "placement": (list(service.needs.constraints), service.needs.max_per_node),
        "devices": [each.text for each in service.devices],
        "words": [word.text for command in service.launch.commands for word in command.words],
        "variables": {name: value.text for name, value in service.variables.items()},
    }


def as_printed(config):
    """The same from `docker stack config`, with none of the agent's code."""
    service = yaml.safe_load(config)["services"]["app"]
    deploy = service.get("deploy", {})
    reserved, placement = (
        deploy.get("resources", {}).get("reservations", {}),
        deploy.get("placement", {}),
    )
    specs = [each["discrete_resource_spec"] for each in reserved.get("generic_resources", ())]
    rollouts = (deploy.get(key, {}) for key in ("update_config", "rollback_config"))
    return {
        "image": service["image"],
        "mode": deploy.get("mode", ""),
        "replicas": deploy.get("replicas", 1),
        "restart": deploy.get("restart_policy", {}).get("condition", "any"),
        "orders": tuple(each.get("order", "") for each in rollouts),
        "reserved": [(spec["kind"], spec["value"]) for spec in specs],
        "sizes": (int(reserved.get("memory", 0)), Decimal(reserved.get("cpus", 0)) * 10**9),
        "placement": (placement.get("constraints", []), placement.get("max_replicas_per_node", 0)),
        "devices": service.get("devices", []),
        "words": service.get("entrypoint", []) + service.get("command", []),
        "variables": {
            name: str(value)
            for name, value in service.get("environment", {}).items()
            if value is not None and re.search("GPU|CUDA", name)
        },
    }


def test_files_are_read_as_docker_reads_them(node):
    if node.docker_release() < 23:
        pytest.skip("Docker 20.10 has no `stack config`")
    for name, text in readings.ENV_FILES.items():
        node.write(f"{FOLDER}/{name}", text)
    env_files = {name: text.lstrip("\ufeff") for name, text in readings.ENV_FILES.items()}
    options = {"env": readings.SHELL, "env_files": env_files}
    ours, dockers = {}, {}
    for texts in map(tuple, readings.LOADED):
        is_rejected = REJECTING.intersection(codes(*texts, **options))
        ours[texts] = None if is_rejected else as_read(load(*texts, **options).services[0])
        done = docker_stack(node, "config", texts, env=readings.SHELL)
        dockers[texts] = None if done.returncode else as_printed(done.stdout)
    differences = [f"{t}\n{ours[t]}\n{dockers[t]}" for t in ours if ours[t] != dockers[t]]
    assert not differences, "\n\n".join(differences)
    assert 30 < sum(each is None for each in dockers.values()) < len(dockers) - 30

    is_old = node.docker_release() < 28
    text = app(oom_score_adj=-500)
    assert codes(text) == ["depends-on-cli"]
    assert (docker_stack(node, "config", [text]).returncode == 0) == (node.docker_release() >= 27)
    for text, old_accepts, new_accepts in readings.BY_VERSION:
        done = docker_stack(node, "config", [text])
        assert (done.returncode == 0) == (old_accepts if is_old else new_accepts), text
        assert codes(text) == ["depends-on-cli"], text
        if is_old and old_accepts:
            assert as_read(load(text).services[0]) == as_printed(done.stdout), text


@pytest.fixture
def swarm(boot, monkeypatch, tmp_path):
    """The one on which the cases were measured."""
    node = boot(toolkit="1.19.0")
    node.agent = swarm_with_agent(node)
    node.docker("node", "update", "--label-add=gpu=true", node.name)
    monkeypatch.setenv("DOCKER_HOST", f"unix:///proc/{node.init_pid}/root/run/docker.sock")
    monkeypatch.setattr("agent.cli.configs.find_config", lambda given: given)
    return node


def checked(text, *arguments, env=None):
    result = CliRunner().invoke(
        check_command, ["-", "--json", *arguments], text, env, catch_exceptions=False
    )
    document = json.loads(result.stdout)
    assert document["swarm"]["nodes"] == 1
    assert result.exit_code == (document["verdict"] != "ok")
    return document


def found(text, *arguments, env=None):
    return sorted(each["code"] for each in checked(text, *arguments, env=env)["findings"])


def on_host_network(keys):
    return app({"networks": ["host"]} | keys) + HOST_NETWORK


def remove(node, stack):
    node.docker("stack", "rm", stack)

    def hold_nothing():
        return not any(task.holds for task in read_swarm(Docker()).tasks)

    wait_for(hold_nothing, f"the manager to free the GPUs of {stack}")


def test_on_a_real_swarm(swarm):
    the_cases(swarm)
    if swarm.docker_release() < 23:
        pytest.skip("the other scenes' files have no `version`, which Docker 20.10 demands")
    for scene in (
        the_advice_deploys,
        shared_memory,
        a_deployed_stack,
        odd_values,
        what_is_rejected,
    ):
        scene(swarm)


def the_cases(node):
    results = {case.name: found(case.file.read_text(), env=case.env) for case in CASES}
    assert results == {case.name: case.problems for case in CASES}


def the_advice_deploys(node):
    devices = [{"driver": "nvidia", "count": 2, "capabilities": ["gpu"]}]
    for name, keys, gpus in (
        ("devices", {"deploy": {"resources": {"reservations": {"devices": devices}}}}, 2),
        ("gpus", {"gpus": "all"}, 2),
        ("runtime", {"runtime": "nvidia"}, 1),
    ):
        assert "not allowed" in deploy(node, on_host_network(keys), name).stderr
        # The lines are pasted as they are printed, in place of the key.
        screen = CliRunner().invoke(check_command, ["-"], on_host_network(keys)).stdout
        pasted = "".join(re.findall(r"^    .*\n", screen, re.MULTILINE))
        cured = app(networks=["host"]) + pasted + HOST_NETWORK
        assert found(cured) == []
        deploy(node, cured, name).check_returncode()
        node.wait_for_service(f"{name}_app")
        assert len(node.reachable(*node.tasks(f"{name}_app"))) == gpus
        remove(node, name)


def shared_memory(node):
    def shm_bytes(text):
        done = deploy(node, text, "shm")
        assert done.returncode == 0, done.stderr
        node.wait_for_service("shm_app")
        (task,) = node.tasks("shm_app")
        shm = f"/proc/{node.docker('inspect', '--format={{.State.Pid}}', task)}/root/dev/shm"
        blocks, size = node.run("stat", "--file-system", "--format=%b %S", shm).stdout.split()
        assert node.run("stat", "--format=%a", shm).stdout.strip() == "1777"  # for any user
        remove(node, "shm")
        wait_for(lambda: not node.tasks("shm_app"), "the task to end")
        return int(blocks) * int(size)

    for keys, _ in readings.SMALL_SHM:
        assert shm_bytes(on_host_network(reserves(1) | keys)) == 64 * 2**20, keys
    for keys in readings.LARGE_SHM:
        assert shm_bytes(on_host_network(reserves(1) | keys)) > 64 * 2**20, keys
    # The lines are pasted as they are printed.
    faulty = app(reserves(1), networks=["host"], shm_size="3g")
    screen = CliRunner().invoke(check_command, ["-"], faulty + HOST_NETWORK).stdout
    cured = faulty + "".join(re.findall(r"^    .*\n", screen, re.MULTILINE)) + HOST_NETWORK
    assert (found(cured), shm_bytes(cured)) == ([], 3 * 2**30)


def a_deployed_stack(node):
    text = on_host_network(reserves(1, replicas=2))
    deploy(node, text, "ml").check_returncode()
    node.wait_for_service("ml_app", 2)
    node.write(f"{FOLDER}/ml.yml", text)
    assert "deployed stack ml," in node.agent.run("stack", "check", f"{FOLDER}/ml.yml").stdout
    assert found(text, "--name=ml") == []
    assert found(on_host_network(reserves(1, replicas=3))) == ["exceeds-cluster"]
    (finding,) = checked(text, "--name=copy")["findings"]
    assert "held by ml_app." in finding["message"]
    remove(node, "ml")

    # A user who may not use the socket still has the files checked.
    done = node.agent.run("stack", "check", f"{FOLDER}/ml.yml", user="nobody")
    assert "need a manager: No permission" in done.stdout


def odd_values(node):
    """What the findings say of values that the cases do not have."""
    for name, values, code in (
        ("half", (0.5,), "zero-value"),
        ("negative", (-1,), "zero-value"),
        ("twice", (1, 1), "kind-repeated"),  # last: Swarm then has that card twice on its list
    ):
        text = on_host_network(reserves(*((KIND, value) for value in values)))
        assert codes(text) == [code]
        deploy(node, text, name).check_returncode()
        node.wait_for_service(f"{name}_app")
        assigned = node.assigned(*node.tasks(f"{name}_app"))
        assert (len(assigned), len(set(assigned))) == (2, 1 if name == "twice" else 2)
        remove(node, name)


def what_is_rejected(node):
    node.docker("node", "update", "--availability=pause", node.name)  # so that nothing starts
    differences = []
    for at, keys in enumerate(readings.DEPLOYED):
        text = on_host_network(keys)
        done = deploy(node, text, f"s{at}")
        if bool(done.returncode) != bool(check(text).findings):
            differences.append((keys, done.stderr))
    assert differences == []
