"""The manual's commands, links and config keys are those of the product."""

import re
import shlex
from typing import get_args

import click
import pytest
import yaml

from agent.cli.main import cli
from agent.model.findings import FINDINGS, Code
from rig.product import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]
each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_command_exists_with_its_options():
    text = "\n".join(page.read_text() for page in PAGES)
    lines = re.findall(r"(?:^|`|\$ |sudo )swarm-gpu-agent ([a-z][^`#>\n\[]*)", text, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        command, words = cli, shlex.split(line)
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)


@each_page
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_table_of_findings_is_that_of_the_code():
    page = (REPOSITORY / "docs/findings.md").read_text()
    rows = re.findall(r"^\| `([a-z-]+)` \| (.*?) \| (.*?) \| .*? \| (.*) \|$", page, re.MULTILINE)
    assert rows == [(code, k.severity, k.alerts, k.cure) for code, k in FINDINGS.items()]
    assert list(FINDINGS) == list(get_args(Code))


def test_the_manual_can_be_read_in_an_hour():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 20_000


def test_every_section_of_the_example_config_is_documented():
    page = (REPOSITORY / "docs/configuration.md").read_text()
    example = yaml.safe_load((REPOSITORY / "config.example.yaml").read_text())
    keys = [f"{section}.{key}" for section, keys in example.items() for key in keys or ()]
    assert [key for key in keys if f"`{key}" not in page] == []


@each_page
def test_every_source_file_that_is_named_exists(page):
    for name in re.findall(r"`([\w/]+/\w+\.py)`", page.read_text()):
        assert (REPOSITORY / name).exists() or (REPOSITORY / "agent" / name).exists(), name
