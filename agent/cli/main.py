"""Defines the command line's options, and turns an error into a message and an exit code."""

import functools
import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agent.cli import board, options
from agent.cli.cluster import cluster
from agent.cli.stack import stack
from agent.util.durations import parse_span
from agent.util.encoding import printable
from agent.util.errors import AgentError

if TYPE_CHECKING:
    from agent.config.schema import Config
    from agent.usage.records import Grouping

_FILE = click.Path(path_type=Path, readable=False)


def _load(config_file: Path | None) -> "Config":
    from agent.cli.configs import load_in_force

    return load_in_force(config_file)


def _load_exactly(config_file: Path | None) -> "Config":
    from agent.cli.configs import load_exactly

    return load_exactly(config_file)


def _load_unless_saved(config_file: Path | None, source: Path | None) -> "Config":
    """Loads the config, unless a snapshot brings its own, which this machine's must not block."""
    from agent.config.schema import Config

    return Config() if source and not config_file else _load_exactly(config_file)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--config",
    "config_file",
    type=_FILE,
    metavar="FILE",
    help="Default: the one that `install` was given, else /etc/swarm-gpu-agent/config.yaml.",
)
@click.version_option(package_name="swarm-gpu-agent")
@click.pass_context
def cli(context: click.Context, config_file: Path | None) -> None:
    """Every container gets the GPUs it was promised, and no others.

    Exit codes: 0 fine, 1 findings or failure, 2 usage, 3 could not tell, 78 bad config.
    """
    context.obj = config_file


cli.add_command(cluster)
cli.add_command(stack)


@cli.command()
@click.pass_obj
def run(config_file: Path | None) -> None:
    """Run the daemon. SIGHUP reloads the config."""
    from agent.cli.run import run_daemon

    sys.exit(run_daemon(config_file))


@cli.command()
@click.option("--dry-run", is_flag=True, help="Show the steps, and change nothing.")
@click.option("--print", "print_keys", is_flag=True, help="Only emit the keys, as JSON.")
@click.option("--restart-docker", is_flag=True, help="Restart if needed. Stops every container.")
@click.option("--if-idle", is_flag=True, help="Refuse that restart while any container runs.")
@click.option("--keep-quorum", is_flag=True, help="Refuse it if the managers would lose quorum.")
@options.as_json
@click.pass_obj
def sync(
    config_file: Path | None, /, print_keys: bool, restart_docker: bool, **flags: bool
) -> None:
    """Advertise this node's GPUs in daemon.json."""
    from agent.cli import configs
    from agent.cli import sync as command

    if print_keys and restart_docker:
        raise click.UsageError("--print changes nothing, so it cannot go with --restart-docker.")
    if (flags["if_idle"] or flags["keep_quorum"]) and not restart_docker:
        raise click.UsageError("--if-idle and --keep-quorum go with --restart-docker.")
    config = configs.load_for_sync(config_file)
    if print_keys:
        command.print_keys(config)
        return
    if not flags["dry_run"]:
        configs.remember(config_file, config)
    sys.exit(command.run_sync(config, config_file, restart=restart_docker, **flags))


@cli.command()
@options.as_json
@click.option("--from", "source", type=_FILE, metavar="FILE", help="Judge a saved snapshot.")
@options.watch
@click.pass_obj
def status(config_file: Path | None, as_json: bool, source: Path | None, watch: bool) -> None:
    """Show each GPU's state, and who was assigned, can reach and uses it."""
    if watch and source:
        raise click.UsageError("A snapshot never changes, so --watch cannot go with --from.")
    if watch:
        options.check_watch(as_json)
        from agent.cli.watch import watch_status

        watch_status(config_file)
        return
    gc.disable()  # it would scan what is imported over and over, in a process that is about to end
    from agent.cli.status import show_status

    load = functools.partial(_load_unless_saved, config_file, source)
    sys.exit(show_status(config_file, load, as_json=as_json, source=source))


@cli.command()
@options.as_json
@click.option("--fix", is_flag=True, help="Make the file edits that are safe now, with backups.")
@click.option("--dry-run", is_flag=True, help="With --fix: show the diff, and change nothing.")
@click.option("--try", "trial", is_flag=True, help="Also check a GPU and CUDA in a container.")
@click.option("--from", "source", type=_FILE, metavar="FILE", help="Judge a saved snapshot.")
@click.pass_obj
def doctor(
    config_file: Path | None,
    as_json: bool,
    fix: bool,
    dry_run: bool,
    trial: bool,
    source: Path | None,
) -> None:
    """Find what is wrong with this node's set-up."""
    from agent.cli.doctor import run_doctor

    if fix and source:
        raise click.UsageError("--fix edits this node, so it cannot go with --from.")
    if trial and source:
        raise click.UsageError("--try starts a container here, so it cannot go with --from.")
    if trial and dry_run:
        raise click.UsageError("--try starts a container, so it cannot go with --dry-run.")
    if dry_run and not fix:
        raise click.UsageError("--dry-run goes with --fix; without that, nothing is changed.")
    config = _load_unless_saved(config_file, source)
    sys.exit(
        run_doctor(config, as_json=as_json, fix=fix, dry_run=dry_run, trial=trial, source=source)
    )


@cli.command()
@click.pass_obj
def snapshot(config_file: Path | None) -> None:
    """Print the node as JSON, for a bug report."""
    from agent.cli.own_scan import print_snapshot

    print_snapshot(_load(config_file))


@cli.command()
@options.history_since
@options.until
@options.history_at
@click.option("--gpu", metavar="GPU", help="Only this one: an index or a UUID.")
@options.as_json
@click.pass_obj
def history(
    config_file: Path | None,
    since: float | None,
    until: float | None,
    at: float | None,
    gpu: str | None,
    as_json: bool,
) -> None:
    """Show who held which GPU, and what happened.

    T is a duration ago (7d), a clock time (03:00), a month, a date or an ISO 8601 time.
    """
    from agent.cli.usage import show_history

    options.check_period(since, until, at)
    show_history(config_file, since=since, until=until, at=at, gpu=gpu, as_json=as_json)


@cli.command()
@options.usage_since
@options.until
@options.usage_by
@options.as_json
@options.as_csv
@click.pass_obj
def usage(
    config_file: Path | None,
    since: float | None,
    until: float | None,
    by: "Grouping",
    as_json: bool,
    as_csv: bool,
) -> None:
    """Add up GPU-hours, held and busy.

    T is a duration ago (7d), a clock time (03:00), a month, a date or an ISO 8601 time.
    """
    from agent.cli.usage import show_usage

    options.check_period(since, until)
    options.check_one_format(as_json, as_csv)
    show_usage(config_file, since=since, until=until, by=by, as_json=as_json, as_csv=as_csv)


def _positive_duration(text: str) -> float:
    if seconds := parse_span(text):
        return seconds
    raise ValueError("it must be longer than 0s")


@cli.command()
@click.option("--for", "seconds", type=_positive_duration, metavar="DURATION", help="Such as 30m.")
@click.pass_obj
def pause(config_file: Path | None, seconds: float | None) -> None:
    """For maintenance: restart nothing, and close NVML."""
    from agent.cli import maintenance

    maintenance.pause(_load(config_file), seconds)


@cli.command()
@click.pass_obj
def resume(config_file: Path | None) -> None:
    """End a pause."""
    from agent.cli import maintenance

    maintenance.resume(_load(config_file))


@cli.command()
@click.argument("gpu")
@click.option("--reason", default="", metavar="TEXT", help="Shown in `status` and `history`.")
@click.pass_obj
def cordon(config_file: Path | None, gpu: str, reason: str) -> None:
    """Take one GPU (an index or UUID) out of service. Its jobs keep running."""
    from agent.cli import configs, maintenance

    config = _load(config_file)
    maintenance.cordon(config, gpu, reason)
    configs.remember(config_file, config)  # so that a change of paths.state is noticed


@cli.command()
@click.argument("gpu")
@click.pass_obj
def uncordon(config_file: Path | None, gpu: str) -> None:
    """Put a cordoned GPU back in service."""
    from agent.cli import maintenance

    maintenance.uncordon(_load(config_file), gpu)


@cli.group()
def reset() -> None:
    """Close the breaker, or clear GPU faults."""


@reset.command()
@click.pass_obj
def breaker(config_file: Path | None) -> None:
    """Allow restarts again after a replacement drifted."""
    from agent.cli import maintenance

    maintenance.reset_breaker(_load(config_file))


@reset.command()
@click.argument("gpu", required=False)
@click.pass_obj
def faults(config_file: Path | None, gpu: str | None) -> None:
    """Overrule the faults of one GPU (an index, UUID or bus id), or of all."""
    from agent.cli import maintenance

    maintenance.reset_faults(_load(config_file), gpu)


@cli.command()
@click.option("--watch-only", is_flag=True, help="Write a config that only watches and alerts.")
@click.option("--restart-docker", is_flag=True, help="If needed, even if that stops containers.")
@click.option("--no-fix", is_flag=True, help="Leave doctor's steps and any restart to you.")
@click.option(
    "--allow-daemon-reload",
    "allow_reload",
    is_flag=True,
    help="Reload systemd for changed units, even if containers would lose their GPUs.",
)
@click.option("--dry-run", is_flag=True, help="Show the steps, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the verdict.")
@click.pass_obj
def install(config_file: Path | None, /, **flags: bool) -> None:
    """Protect this node, and start the daemon. It stops no container unless asked."""
    from agent.cli.install import InstallOptions, run_install

    run_install(config_file, InstallOptions(**flags))


@cli.command()
@click.option("--dry-run", is_flag=True, help="Show the steps, and change nothing.")
@click.pass_obj
def uninstall(config_file: Path | None, dry_run: bool) -> None:
    """Remove the units and turn the gate off. Containers keep running."""
    from agent.cli.uninstall import run_uninstall

    run_uninstall(_load_exactly(config_file), dry_run=dry_run)


@cli.group("config")
def config_commands() -> None:
    """Work with the config file."""


@config_commands.command()
@click.option("--quiet", is_flag=True, help="Print nothing; the exit code tells.")
@click.pass_obj
def check(config_file: Path | None, quiet: bool) -> None:
    """Validate the config file."""
    from agent.cli import configs

    try:
        verdict = configs.check(config_file)
    except AgentError as error:
        if quiet:
            sys.exit(error.exit_code)
        raise
    if not quiet:
        click.echo(verdict)


@cli.command()
@click.option("--board", "as_board", is_flag=True, help="Serve the web page of a simulated swarm.")
@board.listen
@click.pass_context
def demo(context: click.Context, as_board: bool, address: tuple[str, int]) -> None:
    """See the agent at work on a simulated node."""
    if as_board:
        from agent.demo.team import show_board

        show_board(address)
    elif context.get_parameter_source("address") is not click.core.ParameterSource.DEFAULT:
        raise click.UsageError("--listen goes only with --board.")
    else:
        from agent.demo.story import tell

        tell()


def main() -> None:
    """Runs `swarm-gpu-agent`. Installed files name this function, so it must not move."""
    run_program(cli, "swarm-gpu-agent")


def run_program(group: click.Group, name: str) -> None:
    """Runs a command group. An AgentError goes to stderr with its fix, and sets the exit code."""
    try:
        group(prog_name=name)
    except AgentError as error:
        for line in f"error: {error.cause}\n{error.fix}".split("\n"):
            click.echo(printable(line), err=True)
        sys.exit(error.exit_code)
    finally:
        gc.freeze()  # or the interpreter's exit would look through every object
