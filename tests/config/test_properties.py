from pathlib import Path

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.config.reader import parse_config
from agent.config.schema import Config
from agent.config.values import split_address
from agent.util.errors import ConfigError
from tests.texts import ODDITIES, damaged, json_values, made_of

EXAMPLE = (Path(__file__).parents[2] / "config.example.yaml").read_text()
SECTIONS = {name: list(keys or ()) for name, keys in yaml.safe_load(EXAMPLE).items()}
KEYS = [(section, key) for section, keys in SECTIONS.items() for key in keys]
SYNTAX = ("&a ", "*a", "<<: ", "!!binary ", "!x ", "? ", "- ", "[", "]", "{", "}", "|", "---\n")
ESCAPES = ('"\\U7FFFFFFF"', '"\\UFFFFFFFF"', '"\\ud800"', '"\\0"', "%YAML 1.", "%TAG ! %ff")
scalars = made_of("30s", "all", "off", "true", "/run", "http://", "GPU-", "a:1", max_size=3)
entries = st.dictionaries(st.sampled_from(["url", "name", "headers", "service", "typo"]), scalars)


def check(text):
    try:
        outcome = parse_config(text, "config.yaml")
    except ConfigError as error:
        outcome = error
    if not isinstance(outcome, Config):
        assert outcome.cause.startswith("config.yaml")
        assert "config check" in outcome.fix
        return
    if outcome.metrics.listen:
        assert 0 < split_address(outcome.metrics.listen)[1] < 2**16
    for section in (outcome.paths, outcome.docker, outcome.gate):
        # The system calls would refuse it much later, with no word of the config.
        paths = [each for each in vars(section).values() if isinstance(each, Path)]
        assert not [path for path in paths if b"\0" in bytes(path)]


@settings(max_examples=300)
@given(made_of(*SYNTAX, *ESCAPES, "verify:", "paths: ", "\n  ", "exempt: ", "state: "))
def test_any_text_is_a_config_or_an_error_that_names_the_file(text):
    check(text)


@settings(max_examples=40)
@given(damaged(st.just(EXAMPLE)))
def test_so_is_the_example_with_any_slip_in_it(text):
    check(text)


@settings(max_examples=300)
@given(st.sampled_from(KEYS), st.one_of(scalars, json_values, st.lists(entries | scalars)))
def test_so_is_any_value_under_any_key(place, value):
    section, key = place
    check(yaml.safe_dump({section: {key: value}}))


@given(st.sampled_from(ODDITIES))
def test_so_is_any_path(oddity):
    check(yaml.safe_dump({"paths": {"state": f"/var/{oddity}"}}))
