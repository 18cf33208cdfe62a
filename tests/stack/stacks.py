"""Stack files in a few words, and the check of them without files or a manager."""

import json
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml

from agent.config.schema import Config
from agent.stack.records import SourceFile
from agent.stack.rules.check import NoManager, check_stack
from agent.stack.rules.load import env_file_names, load_file, load_stack

KIND = "NVIDIA-GPU"
NEED_A_SWARM = {
    *("unknown-kind", "exceeds-node", "exceeds-cluster"),
    *("constraint-unmet", "start-first-no-spare"),
}


@dataclass(frozen=True)
class Case:
    name: str
    file: Path
    problems: list
    env: dict
    outcome: str


def _case(folder):
    facts = json.loads((folder / "case.json").read_text())
    problems = sorted(facts["problems"])
    return Case(folder.name, folder / "stack.yml", problems, facts["env"], facts["outcome"])


CASES = [_case(path.parent) for path in sorted(Path(__file__).parent.glob("cases/*/case.json"))]


def reserves(*entries, **deploy):
    """A `deploy` section. An entry is a count of GPUs, or a kind and a count."""
    pairs = (entry if isinstance(entry, tuple) else (KIND, entry) for entry in entries)
    listed = [{"discrete_resource_spec": {"kind": kind, "value": value}} for kind, value in pairs]
    return {"deploy": {"resources": {"reservations": {"generic_resources": listed}}, **deploy}}


def stack_of(**services):
    filled = {name: {"image": "plain"} | keys for name, keys in services.items()}
    return yaml.safe_dump({"services": filled}, sort_keys=False)


def app(keys=None, /, **more):
    return stack_of(app=(keys or {}) | more)


def app_with(lines, top=""):
    """For what only text can say, such as merges. The service's own lines start at line 4."""
    body = textwrap.indent(textwrap.dedent(lines).strip("\n"), "    ")
    return f"{textwrap.dedent(top)}services:\n  app:\n    image: plain\n{body}\n"


def load(*texts, env=None, env_files=None):
    files = [load_file(SourceFile(f"{at}.yml", text), env or {}) for at, text in enumerate(texts)]
    sources = {
        name: SourceFile(name, env_files[name])
        if name in (env_files or {})
        else SourceFile(name, problem="No such file or directory")
        for name in env_file_names(files)
    }
    return load_stack(files, sources, env or {})


def check(*texts, swarm=None, name=None, config=None, **options):
    manager = swarm or NoManager("There is none.")
    return check_stack(load(*texts, **options), manager, config or Config(), name)


def codes(*texts, **options):
    return sorted(finding.code for finding in check(*texts, **options).findings)
