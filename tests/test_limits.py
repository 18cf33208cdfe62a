"""Files beyond their limits are refused with the cause, before they can use up time or memory."""

import json

import pytest

from agent.config.reader import load_config
from agent.host import snapshot_file
from agent.host.docker import daemon_json
from agent.host.nvidia import toolkit
from agent.host.store import Store
from agent.model.stored import Pause
from agent.util.errors import AgentError
from rig.scenes import PILE_UP, config, snapshot

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 30)}]\n" for n in range(1, 9)
)
MERGE_BOMB = "a0: &a0 {x: y}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 99)}]}}\n" for n in range(1, 5)
)
SNAPSHOT = json.loads(snapshot_file.dumps(snapshot(*PILE_UP), config()))


def read_state(path):
    return Store(path, Pause()).read()


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (load_config, ALIAS_BOMB, "over 10000 values"),
        (load_config, MERGE_BOMB, "over 10000 values"),
        (load_config, "a: &a [x]\n? [*a, *a]\n: b", "a key must be a word"),
        (load_config, "a: &a [*a]", "nested too deep"),
        (load_config, "- " * 5000, "nested too deep"),
        (load_config, "#" * 2**17, "larger than 64 KiB"),
        (daemon_json.read, '{"a":' * 40 + "1" + "}" * 40, "deeper than 32"),
        (daemon_json.read, "[" * 10**5, "deeper than 32"),
        (daemon_json.read, " " * 2**21, "larger than 1 MiB"),
        (snapshot_file.read, " " * (8 * 2**20 + 1), "larger than 8 MiB"),
        (snapshot_file.read, "[" * 10**5, "not a whole snapshot"),
        (snapshot_file.read, "[]", "not a whole snapshot"),
        (snapshot_file.read, json.dumps(SNAPSHOT | {"schema": 2}), "has schema 2"),
        (snapshot_file.read, json.dumps(SNAPSHOT | {"gpus": 7}), "not a whole snapshot"),
        (snapshot_file.read, json.dumps(SNAPSHOT | {"taken_at": 1e300}), "not a whole snapshot"),
        (snapshot_file.read, json.dumps(SNAPSHOT | {"config": {"new": 1}}), "does not know"),
        (read_state, "[" * 10**5, "damaged"),
    ],
    ids=lambda value: getattr(value, "__module__", "")[6:] or str(value)[:20].strip(),
)
def test_refusals(tmp_path, read, text, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(AgentError, match=cause):
        read(tmp_path / "file")


def test_a_toolkit_config_that_is_too_deep_or_too_large(tmp_path):
    assert toolkit.parse(b"a = " + b"[" * 10**4, "config.toml", "1.19.0").unparsable
    (tmp_path / "config.toml").write_text("#" * 2**17)
    assert toolkit.ToolkitReader(tmp_path / "config.toml").read("no-such-runtime") is None


def test_a_snapshot_carries_the_config_that_judges_it_but_no_receiver(tmp_path):
    judging = {
        "gpus": {"lease": "all"},
        "verify": {"interval": "100ms", "exempt": [{"service": "train"}]},
        "respond": {"action": "restart", "budget": {"window": "2h"}},
    }
    secret = {"webhooks": [{"url": "http://chat/hunter2", "headers": {"token": "hunter2"}}]}
    text = snapshot_file.dumps(snapshot(), config(**judging, alerts=secret))
    (tmp_path / "node.json").write_text(text)
    assert "hunter2" not in text
    assert snapshot_file.read(tmp_path / "node.json") == (snapshot(), config(**judging))
