"""Reading daemon.json, and setting a key in it."""

import json
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from agent.model.daemon_json import parse
from agent.util.errors import AgentError
from agent.util.json_edit import set_key
from tests.texts import damaged, json_values

PATH = Path("/etc/docker/daemon.json")
keys = st.one_of(st.sampled_from(["a", "runtimes", "}", '"', ","]), st.text(max_size=4))
whitespace = st.sampled_from(["", "", " ", "\n  ", "\r\n\t", "\n\n", "\r"])


@st.composite
def objects(draw):
    """Spaced in any way, and with keys that may repeat."""
    members = []
    for key, value in draw(st.lists(st.tuples(keys, json_values), max_size=4)):
        escapes = draw(st.booleans())
        tokens = (json.dumps(key, ensure_ascii=escapes), ":", json.dumps(value), "")
        members.append("".join(draw(whitespace) + token for token in tokens))
    return f"{draw(whitespace)}{{{','.join(members)}{draw(whitespace)}}}{draw(whitespace)}"


@given(objects(), keys, json_values)
def test_setting_a_key_changes_that_key_alone(text, key, value):
    edited = set_key(text, key, value)
    assert list(json.loads(edited).items()) == list((json.loads(text) | {key: value}).items())
    assert set_key(edited, key, value) == edited


@given(objects().filter(json.loads), json_values)
def test_a_new_key_leaves_every_typed_byte(text, value):
    edited = iter(set_key(text, "a new key", value))
    assert all(character in edited for character in text)


def outcome(raw):
    try:
        return parse(PATH, raw)
    except AgentError as error:
        return error


@given(
    st.one_of(
        st.binary(),
        st.builds(
            str.encode, damaged(objects()), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
        ),
    )
)
@example(b'{"mtu": ' + b"9" * 5000 + b"}")
def test_any_file_can_be_edited_or_is_refused_by_name(raw):
    file = outcome(raw)
    if isinstance(file, AgentError):
        assert file.cause.startswith(str(PATH))
    else:
        assert file.with_settings({"new": [1]}).settings == file.settings | {"new": [1]}
