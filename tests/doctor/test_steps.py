"""Doctor's steps, followed by an operator who knows nothing else, and by `--fix`."""

import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.host.linux import files
from agent.model.setup import CdiSpecs
from rig.scenes import GONE, VARIABLE, A, B
from tests.doctor.cases import ON_PAPER
from tests.doctor.paper_node import HEALTHY, HEALTHY_TOML, KEY, RUNTIMES, PaperNode

MISSING_COMMA = ('{\n  "', '{\n  "debug": false\n  "')
NO_QUOTES = "\n[x]\ny = z\n"


def tasks_fail_to_start(node):
    """From how the toolkit behaves, not from doctor's rules."""
    toolkit, engine = node.snapshot().toolkit, node.engine
    if engine is None or engine.default_runtime == "runc":
        return False
    if not toolkit.installed or toolkit.unparsable:
        return True
    reads_swarm = toolkit.accepts_variables and (
        node.version != "1.18.1" or toolkit.mode == "legacy"
    )
    pairs = (entry.split("=") for entry in engine.resources)
    read = [v for kind, v in pairs if f"DOCKER_RESOURCE_{kind.upper()}" in toolkit.swarm_resource]
    return reads_swarm and not {gpu.uuid for gpu in node.gpus}.issuperset(read)


def follow(node, step):
    if step.edits:
        node.edit_by_hand(step)
    elif step.kind == "apply" and step.needs == "reload":
        resources = node.engine.resources
        node.start()
        node.engine = replace(node.engine, resources=resources)
    elif step.kind == "apply":
        node.start()
    elif step.kind in ("install-toolkit", "upgrade-toolkit"):
        node.version = "1.19.0"
    elif step.kind == "edit-flags":
        edit_flags(node, step.text)
    elif step.kind == "repair-file" and "config.toml" in step.text:
        node.toml_file.write_text(node.toml_file.read_text().replace(NO_QUOTES, ""))
    elif step.kind == "repair-file":
        text = node.json_file.read_text().replace(*reversed(MISSING_COMMA))
        node.json_file.write_text(re.sub(r'\](\s+")', r"],\1", text))
    else:
        raise AssertionError(f"the operator cannot {step}")


def edit_flags(node, text):
    flag = re.search(r"--([\w-]+)", text)[1]
    if text.startswith("Remove"):
        node.flags.pop(flag, None)
    elif text.startswith("Change"):
        node.flags[flag] = (re.search(r" to (\S+)", text)[1],)
    else:
        node.flags[flag] = tuple(re.findall(r"\S+=[\w-]+", text))


def follow_safely(node, step):
    failed_before = tasks_fail_to_start(node)
    follow(node, step)
    assert failed_before or not tasks_fail_to_start(node), step


def mend(node):
    """A file that does not parse hides faults, so its step says to run doctor again."""
    first_run = node.examine().steps
    repairs = [step for step in first_run if step.kind == "repair-file"]
    for step in repairs:
        follow(node, step)
    for step in node.examine().steps or first_run[len(repairs) :]:
        follow_safely(node, step)
    assert node.codes() == []
    assert node.engine is not None
    assert not tasks_fail_to_start(node)


@st.composite
def faulty_nodes(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    kind = pick("NVIDIA-GPU", "gpu")
    values = draw(st.lists(st.sampled_from([A, B, A[:12], B[:12], GONE, "1", "2"]), max_size=3))
    entries = [f"{kind}={value}" for value in values] + pick([], ["VRAM=80"])
    file, flags = {}, []
    for where in pick([KEY], [KEY], ["node-generic-resource"], ["flags"], [KEY, "flags"], []):
        if where == "flags":
            flags += [f"--node-generic-resource {entry}" for entry in entries]
        else:
            file[where] = entries
    file |= pick({"runtimes": RUNTIMES}, {"runtimes": RUNTIMES}, {})
    file |= pick({"default-runtime": "nvidia"}, {"default_runtime": "nvidia"}, {})
    file |= pick({}, {}, {"live-restore": True})
    flags += pick([], [], ["--add-runtime=nvidia=nvidia-container-runtime"])
    flags += pick(
        [], [], [], ["--default-runtime=nvidia"], ["--default-runtime=runc"], ["--live-restore"]
    )
    text = json.dumps(file | {"log-driver": "local"}, indent=2)
    swarm = f'swarm-resource = "{pick(VARIABLE, "DOCKER_RESOURCE_GPU")}"\n'
    top, bottom = pick((swarm, ""), ("", swarm), (f"#{swarm}", ""))
    toml = (
        pick("", "", "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n")
        + f"{top}[nvidia-container-cli]\nno-cgroups = {pick('false', 'true')}\n"
        + f'[nvidia-container-runtime]\nmode = "{pick("auto", "legacy")}"\n{bottom}'
        + pick(*[""] * 7, NO_QUOTES)
    )
    return {
        "settings": pick(*[text] * 7, text.replace(*MISSING_COMMA, 1)),
        "toml": toml,
        "flags": " ".join(flags),
        "version": pick("1.17.9", "1.18.1", "1.19.0", None),
        "driver": pick("systemd", "cgroupfs"),
    }


@settings(max_examples=150)
@given(faulty_nodes())
def test_following_the_steps_ends_with_no_fault(arguments):
    with tempfile.TemporaryDirectory() as folder:
        node = PaperNode(Path(folder), **arguments)
        mend(node)
        assert node.settings()["log-driver"] == "local"


@settings(max_examples=150)
@given(faulty_nodes())
def test_fix_breaks_no_task_now_or_at_the_next_start(arguments):
    with tempfile.TemporaryDirectory() as folder:
        node = PaperNode(Path(folder), **arguments)
        was_up, failed_before = node.engine is not None, tasks_fail_to_start(node)
        before = node.json_file.read_bytes()
        node.fix()
        assert failed_before or not tasks_fail_to_start(node)
        node.start()
        assert node.engine is not None or not (was_up or node.json_file.read_bytes() != before)
        assert failed_before or not was_up or not tasks_fail_to_start(node)


@pytest.mark.parametrize("name", ON_PAPER)
def test_every_field_case_can_be_mended(tmp_path, name):
    mend(PaperNode.from_case(tmp_path, name)[0])


def test_swarm_resource_waits_for_the_restart_and_comments_stay(tmp_path):
    toml = '# ours\r\ndisable-require = false # too\r\n\r\n[nvidia-ctk]\r\nswarm-resource = "X"\r\n'
    node = PaperNode(tmp_path, HEALTHY | {KEY: [f"gpu={A[:12]}", "VRAM=80"]}, toml)
    node.toml_file.chmod(0o640)
    assert [step.kind for step in node.examine().steps] == [
        "edit-daemon-json",
        "apply",
        "edit-toolkit",
    ]
    for _ in range(2):
        node.fix()
        assert node.settings()[KEY] == [f"gpu={A}", f"gpu={B}", "VRAM=80"]
        assert node.toml_file.read_bytes() == toml.encode()
    node.start()
    node.fix()
    assert node.toml_file.read_bytes().decode().split("\r\n") == [
        *("# ours", "disable-require = false # too", 'swarm-resource = "DOCKER_RESOURCE_GPU"'),
        *("", "[nvidia-ctk]", ""),
    ]
    assert files.backup_path(node.toml_file).read_bytes() == toml.encode()
    assert (node.toml_file.stat().st_mode & 0o777, node.codes()) == (0o640, [])


REFUSES = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"


@pytest.mark.parametrize(
    "arguments",
    [
        {"settings": {KEY: ["gpu=2"], "live-restore": True}, "advertise": {"write": False}},
        {
            "settings": HEALTHY
            | {"default-runtime": "kata", "runtimes": RUNTIMES | {"kata": {"path": "k"}}}
        },
        {"settings": HEALTHY | {KEY: [*HEALTHY[KEY], "gpu=2"]}},
        {"settings": HEALTHY | {KEY: [{"fpga": "1"}]}},
        {"settings": HEALTHY | {"node-generic-resource": ["fpga=3"]}},
        {"settings": HEALTHY | {"default-runtime": "runc"}, "version": None},
        {"toml": f"{HEALTHY_TOML}{REFUSES}accept-nvidia-visible-devices-as-volume-mounts = true"},
        {"toml": HEALTHY_TOML + REFUSES, "version": "1.18.1"},
        {"settings": HEALTHY | {KEY: [f"NVIDIA-GPU={A}", f"NVIDIA-GPU={B}", f"nvidia-gpu={B}"]}},
        {"settings": HEALTHY | {KEY: [], "firewall-backend": "nftables"}, "toml": ""},
        {"toml": "", "toolkit": {"managed_by": "snap"}},
        {"toml": "", "toolkit": {"mode": "cdi", "cdi": CdiSpecs("nvidia.yaml", ("0", "1"))}},
    ],
    ids=[
        *("owner", "other-runtime", "kind", "objects", "stray", "no-toolkit", "hardened", "1.18"),
        *("two-kinds", "would-not-start", "snap", "cdi"),
    ],
)
def test_fix_gives_nothing_up_unasked(tmp_path, arguments):
    node = PaperNode(tmp_path, **arguments)
    before = node.json_file.read_text(), node.toml_file.read_text()
    node.fix()
    assert node.codes()
    assert (node.json_file.read_text(), node.toml_file.read_text()) == before


@pytest.mark.parametrize(
    ("changes", "flags"),
    [
        (
            {"runtimes": {"runsc": {"path": "runsc"}}},
            "--add-runtime nvidia=nvidia-container-runtime",
        ),
        ({KEY: HEALTHY[KEY][:1]}, f"--node-generic-resource NVIDIA-GPU={B}"),
        ({"default-runtime": "runc"}, "--default-runtime nvidia"),
        ({KEY: [f"a={A[:12]}", f"b={A}"]}, ""),
        ({"runtimes": {"nvidia": {"runtimeType": "io.containerd.runc.v2"}}}, ""),
        ({"default-runtime": "runc", "runtimes": {"nvidia": {"path": "/gone/nvidia"}}}, ""),
    ],
)
def test_one_round_of_steps_is_enough(tmp_path, changes, flags):
    mend(PaperNode(tmp_path, HEALTHY | changes, flags=flags))


def test_a_later_fix_keeps_the_earlier_backup(tmp_path):
    for text in ("# first\n", "# second\n"):
        PaperNode(tmp_path, toml=text).fix()
    backups = sorted(tmp_path.glob("config.toml.*"))
    assert [backup.read_text() for backup in backups] == ["# first\n", "# second\n"]
