"""Defines and checks the options that a node's commands share with their `cluster` twins."""

import time

import click


def _moment(text: str) -> float:
    from agent.usage.rules.moments import parse_moment

    return parse_moment(text, time.time())


def _end(text: str) -> float:
    from agent.usage.rules.moments import parse_moment

    return parse_moment(text, time.time(), may_lie_ahead=True)  # as this month's end does


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
watch = click.option("--watch", is_flag=True, help="Keep the screen live, until q or Ctrl-C.")
as_csv = click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
history_since = click.option(
    "--since", type=_moment, metavar="T", help="From then. Default: 24h before the end."
)
until = click.option("--until", type=_end, metavar="T", help="Up to then. Default: now.")
history_at = click.option("--at", type=_moment, metavar="T", help="Only that moment.")
usage_since = click.option("--since", type=_moment, metavar="T", help="Default: all that is kept.")
usage_by = click.option(
    "--by",
    type=click.Choice(["service", "stack", "owner", "gpu"], case_sensitive=False),
    default="service",
    help="One row for each. Default: service.",
)


def check_watch(wants_json: bool) -> None:
    """Raises a usage error if `--watch` comes with `--json`, or without a terminal."""
    from agent.host.linux.terminal import can_redraw

    if wants_json:
        raise click.UsageError("--watch draws a screen, so it cannot go with --json.")
    if not can_redraw():
        raise click.UsageError(
            "--watch needs a terminal. Over ssh, pass -t; in a script, repeat `status --json`."
        )


def check_period(since: float | None, until: float | None, at: float | None = None) -> None:
    """Raises a usage error unless the options name one period, or one moment."""
    if at is not None and (since, until) != (None, None):
        raise click.UsageError(
            "--at asks about one moment, so it cannot go with --since or --until."
        )
    if since is not None and until is not None and until <= since:
        raise click.UsageError(
            "--until must be later than --since. A month or a date stands for its start, so "
            "November is --since 2026-11 --until 2026-12."
        )


def check_one_format(wants_json: bool, wants_csv: bool) -> None:
    """Raises a usage error if both `--json` and `--csv` are given."""
    if wants_json and wants_csv:
        raise click.UsageError("Choose --json or --csv, not both.")
