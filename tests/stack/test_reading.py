"""Limits, broken files and secrets. tests/node/test_stack.py holds the reading against Docker's."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agent.util.errors import AgentError
from tests.cluster.swarms import node, swarm
from tests.stack.stacks import CASES, app, app_with, check, codes, reserves

SECRET = "hunter2"


def bomb(first, link):
    rows = (f"x-{n}: &a{n} {link([f'*a{n - 1}'] * 9)}" for n in range(1, 12))
    return f"x-0: &a0 {first}\n" + "\n".join(rows).replace("'", "")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param(bomb("[x]", list), "over 100000 values", id="aliases"),
        pytest.param(bomb("{a: b}", lambda a: {"<<": a}), "over 100000 values", id="merges"),
        pytest.param(bomb("x" * 10**5, list), "larger than 8 MiB", id="long text"),
        pytest.param("x-a: [" + "1," * 10**5 + "]", "over 100000 values", id="wide"),
        pytest.param("x-a: " + "[" * 33 + "]" * 33, "deeper than 32 levels", id="deep"),
        pytest.param("x-a:\n" + "- " * 10**5, "deeper than 32 levels", id="far too deep"),
        pytest.param(
            "x-0: &a0 1\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
            "line 33, column 13: this is nested deeper",
            id="deep by aliases",
        ),
        ("x-a: &a [*a]", "unless an & defines it"),
        ("services:\n\tapp: {}", "line 2, column 1: YAML does not allow a tab"),
        ("# é\nservices:\n\tapp: {}", "does not allow a tab"),
        ("a: {{.Task.Slot}}", "put quotes around"),
        ("a: {<<: 1}", "takes a mapping"),
        ("a: \x00", "control character"),
        ("```yaml\nservices:\n```", "Markdown's fence"),
        ("version:\u00a0'3'\n", "non-breaking spaces"),
        ("# nothing\n", "is empty"),
        ("- a\n", "has no `key: value` lines"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(text, words):
    with pytest.raises(AgentError) as refusal:
        check(text)
    assert words in str(refusal.value)


def test_a_non_breaking_space_that_makes_text_of_a_key_is_named():
    (finding,) = check(app_with("deploy:\n  replicas:\u00a02")).findings
    assert "non-breaking space" in finding.fix


def test_a_file_at_the_limit_of_nesting_is_read():
    assert codes("x-a: " + "[" * 32 + "]" * 32) == []


def test_variables_cannot_make_a_file_grow_without_bound():
    with pytest.raises(AgentError, match="is larger than 8 MiB"):
        check(app(user="$BIG" * 100_000), env={"BIG": "x" * 100_000})


@pytest.mark.parametrize("piece", ["${a-", "$", "1", "{{", "a.", "a/", ":", "$$(", "$${", '"\\'])
def test_no_long_value_makes_a_pattern_crawl(piece):
    long = piece * 50_000 + "!"
    variables = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "GPU_LEASE_NAME", long), long)
    keys = {"image": long, "ports": [long], "volumes": [long], "stop_grace_period": long}
    keys |= {"entrypoint": ["sh", "-c", long[:100_000]], "tmpfs": long, "shm_size": long}
    text = app(reserves((long, long), placement={"constraints": [long]}), **keys)
    assert "rejected" in codes(text, app(environment=variables))


@pytest.mark.parametrize(
    "lines",
    [
        f"environment: [TOKEN={SECRET}, TOKEN={SECRET}]",
        f"environment: [TOKEN=a${SECRET}$]",
        f"environment: [TOKEN=a${SECRET}?]",
        f"environment: ['TOKEN=${{TOKEN_FILE:?{SECRET}}}']",
        f"environment: {{TOKEN={SECRET}: [a]}}",
        f"environment: [TOKEN: {SECRET}]",
        f"environment: TOKEN={SECRET}",
        f"TOKEN: {SECRET}",
        f"environment:\n  TOKEN: *{SECRET}",
        f"environment:\n  TOKEN: {SECRET}: x",
        f"environment:\n  TOKEN: {SECRET}\n  TOKEN: {SECRET}",
        f"environment: [NVIDIA_VISIBLE_DEVICES=all TOKEN={SECRET}]",
        "env_file: bad.env",
        "env_file: $TOKEN",
        "image: $TOKEN/",
        "secrets: [$TOKEN]",
        "deploy: {replicas: $TOKEN}",
        "deploy: {placement: {constraints: [node.hostname == $TOKEN]}}",
    ],
)
def test_no_value_of_another_variable_is_shown(lines):
    options = {"env": {"TOKEN": SECRET}, "env_files": {"bad.env": f"export TOKEN={SECRET}"}}
    try:
        said = check(app_with(lines), swarm=swarm(node("a")), **options).findings
    except AgentError as error:
        said = str(error)
    assert said
    assert SECRET not in str(said)


def places(value):
    """Each list or mapping in a document, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


ODD = [None, True, -1, 0, 1.5, 10**30, "", "$", "${X}", "a b", [], [None], [[]], {}, {"a": {}}]


@given(st.sampled_from(CASES), st.data())
def test_no_shape_of_file_crashes_the_check(case, data):
    document = yaml.safe_load(case.file.read_text())
    holder, key = data.draw(st.sampled_from(list(places(document))))
    holder[key] = data.draw(st.sampled_from(ODD))
    report = check(case.file.read_text(), yaml.safe_dump(document), swarm=swarm(node("a", 2)))
    assert all(each.line.number > 0 and each.message and each.fix for each in report.findings)
