import json
import re
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

from agent.config.reader import load_config, parse_config
from agent.config.schema import Config
from agent.config.sections import build, settings_of
from agent.config.values import split_address
from agent.util.durations import format_duration, parse_duration
from agent.util.errors import ConfigError

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "config.example.yaml").read_text()


def dotted_keys(mapping, prefix=""):
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            yield from dotted_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key


KEYS = [key for key in dotted_keys(asdict(Config())) if not key.endswith("named")]


def test_the_example_shows_every_key_with_its_default():
    assert parse_config(EXAMPLE, "example") == Config()
    assert set(dotted_keys(yaml.safe_load(EXAMPLE))) == set(KEYS)


def test_the_manual_lists_every_key():
    manual = (ROOT / "docs/configuration.md").read_text()
    listed = set(re.findall(r"^\| `([a-z_.]+)` \|", manual, re.MULTILINE))
    assert listed == set(KEYS)


TEXT = "verify:\n  interval: 2s  # often\nadvertise:\n  write: false\n"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("false", "off").encode(),
        TEXT.replace("false", "No").replace("2s", '"2 seconds"').encode(),
        f"---\n{TEXT}gpus:\n  exclude:\n  # - none yet\ndocker:\n".encode(),
    ],
)
def test_files_as_editors_save_them(tmp_path, data):
    (tmp_path / "config.yaml").write_bytes(data)
    config = load_config(tmp_path / "config.yaml")
    assert (config.verify.interval, config.advertise.write) == (2, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("verfy: {}", "f.yaml, line 1: verfy: unknown key. Did you mean verify?"),
        (
            "verify:\n  intervall: 1s",
            "line 2: verify.intervall: unknown key. Did you mean interval?",
        ),
        ("interval: 1s", "Did you mean interval, under verify?"),
        ("verify.interval: 1s", "Did you mean interval, under verify?"),
        ("advertise:\n  restart-docker: never", "Did you mean restart_docker?"),
        ("verify:\n  zzz: 1", "The keys here are interval, resync"),
        ("verify:\n  exempt:\n    - servise: x", "line 3: verify.exempt[0].servise: unknown key"),
        ("advertise:\n  restart_docker: off", "'off' is not one of never, when-idle."),
        ("advertise:\n  restart_docker: when_idle", "Did you mean when-idle?"),
        ("advertise:\n  write: maybe", "advertise.write: expected true or false"),
        ("verify:\n\tinterval: 1s", "line 2, column 1: YAML does not allow a tab"),
        ("verify:\n  interval:1s", "a space after each colon"),
        ("verify:\n  interval: 1:30", "'1:30' is not a duration"),
        ("verify:\n  interval: 0", "between 50ms and 1d"),
        ("verify: {}\nverify: {}", "line 2, column 1: 'verify' is already set on line 1"),
        ("verify:\n  exempt:\n    - image: *dcgm", "needs quotes"),
        ("verify:\n  exempt:\n    - {image: a, label: b}", "exactly one of"),
        ("gpus:\n  exclude: [0]", "gpus.exclude[0]: '0' is not a full GPU UUID"),
        ("gpus:\n  exclude: GPU-1", "expected a list"),
        ("resource_kind: a=b", "not a resource kind"),
        ("docker:\n  socket: tcp://manager:2375", "local Unix socket"),
        ("gate: {enabled: always}", "gate.enabled: must be auto, true or false"),
        (
            "gate: {enabled: no}\ngpus: {replicas: 2}",
            "gpus.replicas above 1 needs gate.enabled: true",
        ),
        ("gate: {enabled: no}\nverify: {unreserved: deny}", "deny needs gate.enabled: true"),
        ("gate: {enabled: no}\nadvertise: {values: count}", "count needs gate.enabled: true"),
        ("gpus: {kinds: {BIG: {min_memory: 80}}}", "'80' must be a size such as 40GiB"),
        ("metrics: {listen: 9100}", "is not HOST:PORT"),
        ("metrics: {listen: 'a..b:1'}", "'a..b' is no address or host name"),
        ("metrics: {listen: 'http://a:1'}", "is no address or host name"),
        ("a: &a {<<: *a}", "nested too deep"),
        ("verify: {<<: x}", "line 1, column 14: expected a mapping"),
        ("alerts: {webhooks: [&a {name: x, url_file: /x}, *a]}", "the same name"),
        ("verify:\n  resync:\u00a01s\n  interval: 1s", "non-breaking spaces"),
        ("verify\u00a0: {}", "an invisible character"),
        ("- a list", "expected `key: value` lines"),
        ("a: &a [*a]", "nested too deep"),
        ("a: \x00", "control character"),
        ("named: [a]", "named: unknown key"),
        ("gpus: {replicas: 65}", "gpus.replicas: must be between 1 and 64."),
        ("gpus: {replicas: 1.5}", "expected a whole number"),
        ("gpus: {kinds: [a]}", "expected `name: value` lines"),
        ("gpus: {kinds: {a=b: {model: x}}}", "gpus.kinds.a=b: 'a=b' is not a resource kind"),
        ("gpus: {kinds: {A: }}", "gpus.kinds.A: expected `key: value` lines"),
        ("docker: {unit: [a]}", "expected a single value"),
        ("paths: {run: {a: b}}", "expected a single value"),
        ("respond: {action: [a]}", "is not one of"),
        ("usage: {keep: 0}", "must be greater than 0"),
        ("usage: {owner_label: ''}", "must not be empty"),
        ("gate: {wait: x}\nmig: x", "is not a duration"),
        ("gate: {wait: x}\nmig: x", "line 2: mig: expected"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        parse_config(text, "f.yaml")


def test_settings_come_back_from_json_with_the_keys_that_were_named():
    text = """
    gpus: {kinds: {BIG: {min_memory: 40GB}}, lease: all, replicas: "+02"}
    gate: {enabled: auto, next_runtime: /bin/true}
    usage: {idle_after: off, keep: 6m}
    cluster: {listen: off}
    alerts: {webhooks: [{url: "http://a", headers: {a: b}}]}
    """
    for config in (parse_config(each, "f") for each in (text, EXAMPLE, "")):
        again = build(Config, json.loads(json.dumps(settings_of(config))))
        assert (again, again.gate.named) == (config, config.gate.named)
    assert settings_of(parse_config("gate: {wait: 2m}", "f")) == {"gate": {"wait": 120}}


def test_a_file_that_was_asked_for_must_exist(tmp_path):
    with pytest.raises(ConfigError, match="does not exist"):
        load_config(tmp_path / "typo.yaml")


def test_a_file_in_a_legacy_encoding_is_named_as_such():
    with pytest.raises(ConfigError, match=r"not UTF-8 \(byte 5\)"):
        parse_config("# café\n".encode("cp1252"), "f.yaml")


def test_receivers_can_share_settings_by_a_merge():
    text = """
    alerts:
      webhooks:
        - &chat {url: "http://a", format: slack, timeout: 9s}
        - <<: *chat
          url: http://b
    """
    _, second = parse_config(text, "f.yaml").alerts.webhooks
    assert (second.url, second.format, second.timeout) == ("http://b", "slack", 9)


def test_choices_are_taken_in_any_case_and_tags_change_nothing():
    text = "respond: {action: RESTART, codes: [Wrong-GPU], grace: !!int 5}\nresource_kind: !x GPU"
    config = parse_config(text, "f.yaml")
    assert (config.respond.action, config.respond.codes) == ("restart", ("wrong-gpu",))
    assert (config.respond.grace, config.resource_kind) == (5, "GPU")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("30", 30), ("1.5s", 1.5), ("500ms", 0.5), ("5 min", 300), ("2 Hours", 7200)],
        *[("1h30m", 5400), ("1h 30m", 5400), ("1d", 86400)],
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1s", "1,5s", "soon", "1h30", "5 months", "nan"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_durations_print_in_two_units():
    assert [format_duration(n) for n in (0, 0.25, 45, 5401)] == ["0s", "250ms", "45s", "1h30m"]


def test_a_star_listens_on_every_address():
    listen = parse_config("metrics: {listen: '*:29835'}", "config").metrics.listen
    assert split_address(listen) == ("0.0.0.0", 29835)
