"""`doctor --fix`: turns the steps that are safe now into new files, and writes them."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.errors import AgentError
from agent.host import files, toolkit
from agent.host.machine import Dockerd
from agent.model.daemon_json import DaemonJson
from agent.model.diagnosis import Edit, Remedy
from agent.model.setup import Launch
from agent.observe.setup_watch import SetupWatch
from agent.rules.advertise import blockers


@dataclass(frozen=True)
class Rewrite:
    path: Path
    before: bytes
    after: bytes

    def write(self) -> Path:
        """Returns the backup, which never takes the place of an earlier one."""
        first = files.backup_path(self.path)
        numbered = (first.with_name(f"{first.name}.{number}") for number in itertools.count(1))
        backup = next(path for path in itertools.chain([first], numbered) if not path.exists())
        files.replace_edited(self.path, self.before, self.after, backup)
        return backup


def rewrites(steps: Sequence[Remedy], setup: SetupWatch, dockerd: Dockerd) -> list[Rewrite]:
    """daemon.json comes first, as the toolkit's edits may be safe only once it is written."""
    ready = [step for step in steps if step.is_automatic]
    for_dockerd = [e for step in ready if step.kind == "edit-daemon-json" for e in step.edits]
    for_toolkit = [e for step in ready if step.kind != "edit-daemon-json" for e in step.edits]
    planned = []
    if for_dockerd and setup.file and setup.launch:
        after = edited(setup.file, for_dockerd)
        _check(setup.file, after, setup.launch, dockerd)
        planned.append(Rewrite(after.path, setup.file.raw, after.raw))
    if for_toolkit and setup.toolkit:
        path = Path(setup.toolkit.config_file)
        raw = toolkit.read_config(path)
        planned.append(Rewrite(path, raw, toolkit.edited(raw, for_toolkit)))
    return [rewrite for rewrite in planned if rewrite.after != rewrite.before]


def edited(file: DaemonJson, edits: Sequence[Edit]) -> DaemonJson:
    settings = copy.deepcopy(file.settings)
    for edit in edits:
        edit.apply(settings)
    return file.with_settings(settings).without(file.settings.keys() - settings.keys())


def _check(before: DaemonJson, after: DaemonJson, launch: Launch, dockerd: Dockerd) -> None:
    """The file may have faults left for a person to mend, but it must gain none."""

    def obstacles(file: DaemonJson) -> set[str]:
        try:
            found = blockers.blockers(file.settings, launch, in_swarm=True, known_flags=frozenset())
        except AgentError as error:
            return {error.cause}
        return set(found)

    had = obstacles(before)
    gained = obstacles(after) - had
    if not (had or dockerd.objection(launch, before.text)):
        gained.update(filter(None, [dockerd.objection(launch, after.text)]))
    if gained:
        cause = f"dockerd would not start with the edited {after.path}: {' '.join(sorted(gained))}"
        raise AgentError(cause, "Nothing was changed. Follow doctor's steps by hand.")
