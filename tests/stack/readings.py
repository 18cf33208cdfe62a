"""Files on which `stack check` must agree with the real Docker. None says what the result is."""

import itertools

from tests.stack.stacks import app, app_with, reserves

SHELL = {"TWO": "2", "EMPTY": "", "WORD": "gpu", "GPU_ID": "7", "YES": "yes"}
ENV_FILES = {
    "a.env": "\ufeff# note\r\n  CUDA_VISIBLE_DEVICES='0' \r\nGPU_ID\nGPU_LEASE=$TWO\nA_GPU=a\n",
    "b.env": "A_GPU=b\nGPU_LEASE=\nB_GPU\n",
    "bad.env": "export A=1\n",
}
_ANCHORS = """\
x-a: &a {replicas: 1, mode: replicated}
x-b: &b {replicas: 2, placement: {constraints: [node.role == worker]}}
x-c: &c {<<: *b, update_config: {order: start-first}}
"""
_TEMPLATES = [
    *("$TWO", "${TWO}x", "$$TWO", "$$$TWO", "${UNSET}", "${UNSET:-a b}", "${EMPTY:-a}"),
    *("${EMPTY-a}", "${UNSET-a}", "$UNSET-a b", "$TWO-a", "${EMPTY?}", "${TWO:?a-b}"),
    *("${UNSET:-${TWO}}", "${TWO:-${WORD}}", "${UNSET:-$TWO}", "${UNSET-a:-b}", "$(a) $TWO"),
]
_NUMBERS = ["010", "0x10", "0o7", "0b11", "1_0", "+3", "1e1", "2.9", ".5", "09", "-1", "!!int '4'"]
_WORDS = ["1:30", "010", "1e3", "!reset a", "~", "''", "_1", "0x", "1.50"]


def _variables(values):
    return "environment:\n" + "".join(f"  V{at}_GPU: {v}\n" for at, v in enumerate(values))


def _reserving(values):
    rows = "".join(
        f"\n      - discrete_resource_spec: {{kind: k{at}, value: {value}}}"
        for at, value in enumerate(values)
    )
    return f"deploy:\n  resources:\n    reservations:\n      generic_resources:{rows}"


_FULL = reserves(
    1,
    mode="replicated",
    replicas=3,
    placement={"constraints": ["node.role == worker"], "max_replicas_per_node": 2},
    update_config={"order": "start-first"},
    rollback_config={"order": "start-first"},
    restart_policy={"condition": "none"},
)
_ZEROS = reserves(
    mode="",
    replicas=0,
    placement={"constraints": [], "max_replicas_per_node": 0},
    update_config={},
    restart_policy={"condition": ""},
)
_OTHER = reserves(
    2,
    ("VRAM", 0),
    mode="replicated-job",
    placement={"constraints": ["node.role == worker"], "max_replicas_per_node": 1},
    update_config={"order": "stop-first"},
    restart_policy={"delay": "1s"},
)
_FULL["deploy"]["resources"]["reservations"] |= {"memory": "1.5G", "cpus": "0.5"}
_ZEROS["deploy"]["resources"]["reservations"] |= {"memory": "0", "cpus": "0"}
_LAYERS = [
    app(
        _FULL,
        environment={"A_GPU": 1, "B_GPU": 1, "C_GPU": 1},
        devices=["/dev/nvidia0"],
        command="run 'a b' --c=\"d\"\n e",
    ),
    app(
        _ZEROS,
        environment=["A_GPU=", "B_GPU", "C_GPU=0", "GPU_ID="],
        image="cuda",
        command=[],
        entrypoint="init",
    ),
    app(
        _OTHER,
        environment={"A_GPU": None, "B_GPU": ""},
        env_file="b.env",
        devices=["/dev/dri"],
        command=["x y"],
    ),
    app(deploy=None),
]

# Each is the files of one stack, for `docker stack config`.
LOADED = [
    *itertools.permutations(_LAYERS, 2),
    _LAYERS,
    [app_with(_variables(f"'{each}'" for each in _TEMPLATES))],
    [app_with(_variables(_WORDS))],
    [app_with(_reserving(_NUMBERS))],
    [app(env_file=["a.env", "b.env"])],
    [app(env_file="a.env", environment=["A_GPU", "GPU_LEASE=3"])],
    *([app_with(f"deploy: {{<<: {each}}}", _ANCHORS)] for each in ("[*a, *b]", "[*c, *a]")),
    [app_with("deploy: {<<: *c, placement: {}, replicas: 5}", _ANCHORS)],
    [app_with("deploy: *a", "x-a: &a {replicas: 1}\nx-b: &a {replicas: 2}\n")],
    [app() + "---\nservices: 1\n"],
    ["version: '3'\n" + app(), app()],
    ["version: '3.8'\n" + app(), app()],
    *([f"version: {each}\n" + app(reserves(1))] for each in ("'3.4'", "'3.5'", 3.8, "'2.4'", 3)),
    *([f"version: '{each}'\n" + app(**{"x-a": 1})] for each in ("3.6", "3.7")),
    *([app() + each] for each in ("name: a", "volumes:", "volumes: {a: }", "include: [a]")),
    *([app(user=each)] for each in ("$", "${TWO:+a}", "${UNSET:?}", "${EMPTY:?}", "$TWO $", "${A")),
    *(
        [app_with(each)]
        for each in (
            *("deploy: {replicas: $TWO}", "deploy: {replicas: '2'}", "deploy: {replicas: $EMPTY}"),
            *("deploy: {replicas: -1}", "deploy: {replicas: 1.5}", "deploy: {x-a: 1}"),
            *("deploy: {resources: {limits: {cpus: 0.5}}}", "deploy: {resources: }"),
            *(
                "deploy: {resources: {limits: {memory: 2Gx}}}",
                "deploy: {update_config: {delay: 5}}",
            ),
            *("deploy: {resources: {limits: {memory: 2 gb}}}", "stop_grace_period: 1m30.5s"),
            *("environment: {A: true}", "environment: [A=1, A=1]", "environment: [A=1, A=2]"),
            *("environment:", "env_file: absent.env", "env_file: bad.env", "env_file: [{path: a}]"),
            *("tty: $YES", "init: $YES", "depends_on: {a: {}}", "extends: a", "mem_limit: 1g"),
            *("ports: [22:22, 80, '53:53/udp', 1-2:1-2]", "ports: ['$UNSET:80']", "ports: [a]"),
            *("ports: [{target: 80, published: '80'}]", "ulimits: {memlock: -1}", "shm_size: 1g"),
            *("user:\troot\t", "user: 1000", "command: [sleep, 1]", "profiles: [a]", "ipc: host"),
            "shm_size: 1024",
        )
    ),
]

# Each with whether CLIs before 28 accept it, and whether later ones do.
BY_VERSION = [
    (app_with("deploy: {replicas: 1, replicas: 2}"), True, False),
    (app_with("deploy: {<<: *a, <<: *b}", _ANCHORS), True, False),
    (app_with("deploy: {replicas: 5, <<: *a}", _ANCHORS), True, True),
    (app_with("tty: yes"), True, False),
    (app_with("environment: {A: off}"), False, True),
]

# Each is a service's keys, for `docker stack deploy`, which rejects more than `config` does.
DEPLOYED = [
    *({"image": each} for each in ("", "Plain", "plain:", "/plain", "Host.test:5000/a_b/c:V1.0")),
    *({"deploy": {"mode": each, "replicas": 0}} for each in ("global", "Replicated", "replicated")),
    {"deploy": {"restart_policy": {"condition": "always"}}},
    {"deploy": {"update_config": {"failure_action": "stop"}}},
    *(
        {"deploy": {"placement": {"constraints": [each]}}}
        for each in ("node.labels.a=b", "node.labels.a == 'b'", "node.labels.a ==", "a/b == c")
    ),
    {"deploy": {"placement": {"constraints": ["node.labels.a-b_c.d != A 1:(x)*"]}}},
    *({key: ["undefined"]} for key in ("networks", "secrets", "configs")),
    *({"volumes": [each]} for each in ("undefined:/a", "./here:/a:ro", "/a")),
    *({"restart": each} for each in ("unless-stopped", "on-failure:3", "never")),
]


def shm_mount(size):
    return {"volumes": [{"type": "tmpfs", "target": "/dev/shm", "tmpfs": {"size": size}}]}


# Each is a service's keys that leave /dev/shm at 64 MiB, with the size to advise.
SMALL_SHM = [
    ({"shm_size": "2gb"}, 2 * 2**30),
    ({"ipc": "host"}, 8 * 2**30),
    ({"tmpfs": "/dev/shm:rw,size=512m"}, 2**29),
    ({"tmpfs": ["/tmp", "/dev/shm/"], "shm_size": str(2**30), "ipc": "host"}, 2**30),
    ({"shm_size": "1g", **shm_mount(2**26)}, 2**30),
]
# Each has a mount that makes up for its `shm_size`.
LARGE_SHM = [
    {"shm_size": "1g", **keys}
    for keys in (
        shm_mount(2**29),
        {"volumes": [{"type": "tmpfs", "target": "/dev/shm/"}]},
        {"volumes": ["/dev/shm:/dev/shm:rw"]},
        {"volumes": ["/dev:/dev"]},
    )
]
