"""`doctor`: what is wrong with the node's set-up, and the fixes in a safe order."""

import contextlib
import difflib
import json
from functools import partial
from pathlib import Path

import click

from agent.actions import repair
from agent.cli.say import say
from agent.config import Config
from agent.encoding import decode_text
from agent.errors import Exit
from agent.host.machine import this_machine
from agent.observe.look import recall_or_look, thorough_look
from agent.observe.observer import Observer
from agent.report.diagnosis import print_diagnosis
from agent.report.diagnosis_document import diagnosis_document
from agent.rules.doctor.examine import examine
from agent.rules.verify import redact

_EXITS = {"ok": Exit.OK, "faults": Exit.FAILED, "unknown": Exit.UNKNOWN}


def run_doctor(
    config: Config,
    *,
    as_json: bool = False,
    fix: bool = False,
    dry_run: bool = False,
    source: Path | None = None,
) -> Exit:
    if fix:
        _fix(config, dry_run, to_stderr=as_json)
    diagnosis = examine(*recall_or_look(source, config, thorough=True))
    if as_json:
        click.echo(json.dumps(diagnosis_document(diagnosis), indent=2))
    else:
        print_diagnosis(diagnosis)
    return _EXITS[diagnosis.verdict]


def _fix(config: Config, dry_run: bool, to_stderr: bool) -> None:
    tell = partial(say, err=to_stderr)
    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config)
        steps = examine(thorough_look(observer), config).steps
        rewrites = repair.rewrites(steps, observer.setup, machine.dockerd)
    for rewrite in rewrites:
        for line in _diff(rewrite):
            tell(line)
        if not dry_run:
            backup = rewrite.write()
            tell(f"Wrote {rewrite.path}." + f" The backup is {backup}." * bool(rewrite.before))
        tell("")
    if steps and not rewrites:
        tell("Nothing was changed: the next step is yours.")
        tell("")


def _diff(rewrite: repair.Rewrite) -> list[str]:
    before, after = map(decode_text, (rewrite.before, rewrite.after))
    name = str(rewrite.path)
    if rewrite.path.suffix != ".toml":  # daemon.json can hold a proxy's password
        name += " (its GPU keys)"
        before, after = (
            json.dumps(redact.gpu_settings(json.loads(text.strip() or "{}")), indent=2)
            for text in (before, after)
        )
    names = (name, f"{name} (fixed)")
    return list(
        difflib.unified_diff(before.splitlines(), after.splitlines(), *names, n=2, lineterm="")
    )
