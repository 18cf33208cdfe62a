"""Puts a plan's steps into words. A dry run and a real one say the same of each."""

from pathlib import Path

from typing_extensions import assert_never

from agent.model import plan
from agent.util.say import say, say_note

_UNIT_VERBS = {
    "enable": "enable {}",
    "start": "start {}",
    "stop": "stop the outdated daemon",
    "remove": "stop and remove {}",
}


class StepPrinter:
    """Tells an operator of each step, and keeps the changes for `install --json`."""

    def __init__(self, dry_run: bool, show_diffs: bool = False, to_stderr: bool = False) -> None:
        self._dry_run = dry_run
        self._show_diffs = show_diffs or dry_run
        self._to_stderr = to_stderr
        self._notes: set[str] = set()
        self.changes: list[str] = []

    def starting(self, step: plan.Step) -> None:
        """Prints and records what the step does, with its diff if diffs are shown."""
        what, detail = describe(step)
        if not what:
            return
        self.changes.append(what)
        self.tell(f"Would {what}{detail}." if self._dry_run else f"-> {what}{detail}")
        if self._show_diffs and isinstance(step, plan.WriteDaemonJson | plan.WriteToolkitConfig):
            for line in step.diff:
                self.tell(line)

    def finished(self, step: plan.Step, backup: Path | None) -> None:
        """Prints where the backup is, or that dockerd is running again."""
        if backup is not None:
            self.tell(f"   The backup is {backup}.")
        if isinstance(step, plan.RestartDockerd):
            self.tell("   dockerd is running again.")

    def warn(self, text: str) -> None:
        """Prints a note to stderr, unless it has been printed already."""
        if text not in self._notes:
            self._notes.add(text)
            say_note(text)

    def tell(self, text: str) -> None:
        """Prints a line to stdout, or to stderr if the printer was made with `to_stderr`."""
        say(text, err=self._to_stderr)


def describe(step: plan.Step) -> tuple[str, str]:
    """Returns what a step does, worded to follow "Would", and the detail to append.

    Both are empty for checks, refusals and writes of the agent's own records.
    """
    match step:
        case plan.WriteGateWrapper(wrapper):
            return (
                "write the gate",
                f" to {wrapper.path}, with deny {'on' if wrapper.deny else 'off'}",
            )
        case plan.RetireGateWrapper(path):
            return f"replace {path}", " with a script that only passes calls on"
        case plan.WriteDaemonJson():
            return f"write {step.before.path}", f": it {step.change}"
        case plan.WriteToolkitConfig(path):
            return f"write {path}", ""
        case plan.ReloadDockerd():
            return "reload dockerd", ", which restarts nothing"
        case plan.RestartDockerd():
            return "restart dockerd", f", which stops every container; {_if_it_fails(step)}"
        case plan.WriteOwnFile() | plan.RemoveOwnFile() | plan.WriteConfig():
            return _own_file(step), ""
        case plan.ControlUnit(verb, unit):
            return _UNIT_VERBS[verb].format(unit), ""
        case plan.ReloadSystemd():
            return "reload systemd, as the units have changed", ""
        case (
            plan.Refuse()
            | plan.GiveUp()
            | plan.CheckStart()
            | plan.WriteInventory()
            | plan.Remember()
        ):
            return "", ""
        case _:
            assert_never(step)


def _if_it_fails(step: plan.RestartDockerd) -> str:
    if step.rollback is None:
        return f"there is no earlier {step.file.path.name} to roll back to"
    return f"if it does not come back, {step.file.path.name} is rolled back"


def _own_file(step: plan.WriteOwnFile | plan.RemoveOwnFile | plan.WriteConfig) -> str:
    if isinstance(step, plan.RemoveOwnFile):
        return f"remove {step.path}"
    if isinstance(step, plan.WriteConfig):
        return f"write a starter {step.path}" if step.before is None else f"edit {step.path}"
    if step.purpose == "plugin":
        return f"link `docker gpu` at {step.path}"
    if step.purpose == "backup":
        return f"keep the edited {step.path.stem} as {step.path.name}"
    return f"write {step.path}"
