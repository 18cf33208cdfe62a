"""Tells the demo's story. It changes the simulated node; all else is the real daemon's doing."""

import contextlib
import io
import json
import tempfile
import textwrap
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import click
import tenacity

from agent.config.schema import Config
from agent.config.sections import build
from agent.daemon.main import Daemon
from agent.daemon.wakeups import Wake
from agent.demo.node import GPUS, SimulatedNode
from agent.demo.past import record_a_day
from agent.demo.swarm import show_swarm
from agent.model.assessment import Assessment
from agent.status.describe import as_of_now, describe
from agent.status.screen import draw_status
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.documents import usage_document
from agent.usage.tables import print_usage
from agent.util import log
from agent.util.errors import AgentError
from agent.util.screen import WIDTH


def tell() -> None:
    """Plays the demo's numbered steps, with the daemon's files in a temporary folder."""
    click.echo("SIMULATED: the agent's real loop and rules, on a node with no real GPU or Docker.")
    with tempfile.TemporaryDirectory() as scratch:
        node = SimulatedNode(Path(scratch))
        stage = _Stage(node, Path(scratch))

        _heading("1. The agent starts on an idle node with two H100s, and advertises them.")
        with stage.running():
            stage.wait_for(_is_advertised)
            click.echo(f"\ndaemon.json is now:\n{node.daemon_json.read_text().rstrip()}")

            _heading("2. Two replicas reserve one GPU each, but toolkit 1.18.1 ignores Swarm.")
            node.start_task("train.1", GPUS[0].uuid, owner="ada")
            node.start_task("train.2", GPUS[1].uuid, owner="ada")
            stage.show(stage.wait_for(lambda _: stage.has_logged("restart_withheld")))

            _heading("3. The toolkit is upgraded. The agent replaces the offender, not the victim.")
            node.toolkit = replace(node.toolkit, version="1.19.0")
            stage.show(stage.wait_for(_replacement_is_healthy))

            _heading("4. Prevention: the gate is turned on, back on toolkit 1.18.1.")
            node.remove_tasks()
            node.toolkit = replace(node.toolkit, version="1.18.1")
            stage.turn_gate_on()
            stage.wait_for(lambda _: stage.has_logged("docker_reloaded"))

            _heading("5. After a manager's restart, Swarm gives two tasks the same GPU.")
            node.start_task("train.1", GPUS[0].uuid, owner="ada")
            node.start_task("notebook.1", GPUS[0].uuid, owner="bob")
            stage.show(stage.wait_for(_both_gpus_are_used_rightly))

            _heading("6. The notebook falls asleep on its GPU. Here, usage.idle_after is 2s.")
            node.asleep = frozenset({"notebook.1"})
            stage.show(stage.wait_for(lambda seen: bool(seen.findings)))

        _heading(
            "7. The usage database says who had the GPUs. It also holds a simulated earlier day."
        )
        stage.show_usage()

    _heading("8. From a manager: every GPU of a simulated swarm, and why a task waits.")
    show_swarm()
    click.echo("\nAll that was simulated. On a real node, start with `swarm-gpu-agent status`.")


class _Stage:
    """Runs the daemon in the background, and prints its log between the story's steps."""

    def __init__(self, node: SimulatedNode, scratch: Path) -> None:
        self._settings: dict[str, dict[str, object]] = {
            "advertise": {"restart_docker": "when-idle"},
            "verify": {"interval": "100ms", "resync": "200ms"},
            "respond": {"action": "restart", "grace": "500ms"},
            "gate": {"enabled": False, "path": scratch / "gate"},
            "usage": {"idle_after": "2s"},
            "metrics": {"listen": None},
            "paths": {"state": scratch / "state", "run": scratch / "run"},
        }
        self._log = io.StringIO()
        self._lines_shown = 0
        log.configure(self._log)
        record_a_day(self._config())
        self._daemon = Daemon(self._config, self._config(), node.connect)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Runs the daemon on a thread for the length of the block."""
        thread = threading.Thread(target=self._daemon.run)
        thread.start()
        try:
            yield
        finally:
            self._daemon.inbox.post(Wake.STOP)
            thread.join()

    def wait_for(self, condition: Callable[[Assessment], bool]) -> Assessment:
        """Returns the first assessment seen to meet the condition, and prints the log so far."""
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda now: not (now and condition(now.assessment))),
            wait=tenacity.wait_fixed(0.05),
            stop=tenacity.stop_after_delay(20),
        )
        try:
            state = attempts(lambda: self._daemon.state)
            assert state is not None
            self._daemon.await_log(state, timeout=5)
        except tenacity.RetryError:
            raise AgentError("The simulated node stalled.", "Please report this.") from None
        finally:
            self._print_log()
        return state.assessment

    def turn_gate_on(self) -> None:
        """Enables the gate in the config, and has the daemon reload."""
        self._settings["gate"]["enabled"] = True
        self._daemon.inbox.post(Wake.RELOAD)

    def has_logged(self, event: str) -> bool:
        """Tells whether the daemon has logged that event since it started."""
        return f'"event": "{event}"' in self._log.getvalue()

    def show(self, seen: Assessment) -> None:
        """Prints the `status` screen for an assessment."""
        click.echo("\n$ swarm-gpu-agent status")
        state = self._daemon.state
        draw_status(describe(as_of_now(seen), state.activity if state else None, self._config()))

    def show_usage(self) -> None:
        """Prints the `usage` table, by owner."""
        click.echo("\n$ swarm-gpu-agent usage --by owner")
        print_usage(usage_document(read.usage(path_of(self._config().paths), None, "owner")))

    def _config(self) -> Config:
        return build(Config, self._settings)

    def _print_log(self) -> None:
        lines = self._log.getvalue().splitlines()
        for entry in map(json.loads, lines[self._lines_shown :]):
            if entry["event"].startswith("setup_"):  # doctor's side of the story
                continue
            about = " ".join(entry[key] for key in ("code", "task") if entry.get(key))
            detail = ": ".join(filter(None, (about, entry.get("reason") or entry.get("outcome"))))
            start = f"  log  {entry['event']:<18} "
            click.echo(textwrap.fill(start + detail, WIDTH, subsequent_indent=" " * len(start)))
        self._lines_shown = len(lines)


def _heading(text: str) -> None:
    click.echo(f"\n{text}\n{'-' * len(text)}")


def _is_advertised(seen: Assessment) -> bool:
    engine = seen.snapshot.engine
    return engine is not None and bool(engine.resources) and seen.verdict == "ok"


def _replacement_is_healthy(seen: Assessment) -> bool:
    ledger = seen.snapshot.ledger
    return ledger is not None and any(action.outcome == "healthy" for action in ledger.actions)


def _both_gpus_are_used_rightly(seen: Assessment) -> bool:
    gated = [workload for workload in seen.workloads if workload.container.claim]
    return not seen.findings and sum(bool(workload.used) for workload in gated) == len(GPUS)
