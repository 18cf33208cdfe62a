"""Plans the daemon's sync: the steps of `sync`, with more caution, as no operator is watching."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from agent.advertise.rules import gate, interruption, restart
from agent.advertise.rules import plan as sync
from agent.advertise.rules.target import Target, target
from agent.config.schema import Config
from agent.model.daemon_json import DaemonJson
from agent.model.plan import Facts, GiveUp, Refuse, Remember, Step
from agent.setup import labels

MAX_REWRITES = 3
_REWRITE_WINDOW = 86400.0

ResourceEntries = tuple[str, ...]


@dataclass(frozen=True)
class Attempts:
    """Holds what this daemon has tried since its config was loaded."""

    writes: tuple[tuple[ResourceEntries, float], ...] = ()  # the latest, each with its time
    gave_up: bool = False
    restarted_for: ResourceEntries | None = None


def plan_unattended(facts: Facts, config: Config, attempts: Attempts, now: float) -> sync.Plan:
    """Plans a sync that repeats no change that has failed, or that another tool keeps reverting.

    It restarts dockerd only on an idle worker, and only if advertise.restart_docker is `when-idle`.
    """
    goal = target(facts, config)
    written = sync.after_write(facts, goal)
    steps = list(sync.wrapper_steps(facts, goal, config))
    if (noted := sync.with_running_settings(facts)) != facts.written:
        steps.append(Remember(noted))
    writes = list(sync.write_steps(facts, goal))
    if writes and (obstacle := _obstacle_to_writing(facts, goal, attempts, now)):
        return sync.Plan((*steps, obstacle), goal, facts)
    changes = [*writes, *_reload_steps(written, config)]
    changes += sync.with_last_check(_last_step(written, goal, config, attempts))
    if not all(isinstance(step, Refuse) for step in changes):
        steps.append(sync.start_check(written))
    return sync.Plan((*steps, *changes), goal, written)


def _reload_steps(facts: Facts, config: Config) -> Iterator[Step]:
    for step in sync.reload_steps(facts, config):
        if sync.is_unasked_risk(step, facts, config):
            yield Refuse(
                f"dockerd was not reloaded for the gate, as {facts.file.path} may hold other "
                "changes that it has never run with.",
                "Check them, then run `swarm-gpu-agent sync`.",
            )
        else:
            yield step


def _obstacle_to_writing(facts: Facts, goal: Target, attempts: Attempts, now: float) -> Step | None:
    repeats = [
        at
        for resources, at in attempts.writes
        if resources == goal.wanted_resources and at > now - _REWRITE_WINDOW
    ]
    if attempts.gave_up or len(repeats) >= MAX_REWRITES:
        return GiveUp(facts.file.path)
    return _failed_before(facts, goal.file)


def _failed_before(facts: Facts, file: DaemonJson) -> Refuse | None:
    # A restart adds the labels, so they are in the file that failed.
    drafts = (file.raw, restart.labelled(replace(facts, file=file)).raw)
    if facts.rejected is not None and facts.rejected.raw in drafts:
        return Refuse(
            f"dockerd has failed to start with this change to {file.path} before.",
            "Find the cause, then run `swarm-gpu-agent sync --restart-docker`.",
        )
    return None


def _last_step(facts: Facts, goal: Target, config: Config, attempts: Attempts) -> Iterator[Step]:
    if goal.left_to_owner:
        yield Refuse(
            f"The GPUs are advertised by {goal.owner}. The right set-up {goal.left_to_owner}.",
            "Apply what `swarm-gpu-agent sync --print` shows.",
        )
        return
    is_wanted = config.advertise.restart_docker == "when-idle" and restart.gpus_await_restart(facts)
    if not is_wanted or attempts.restarted_for == goal.wanted_resources:
        return
    # The daemon does not count the managers, so it never restarts one.
    if interruption.obstacles(facts.snapshot, config.verify, managers=None):
        return
    if not restart.has_grounds(facts, config):
        return
    if labels.pending(facts.snapshot) and (refusal := _failed_before(facts, facts.file)):
        yield refusal
    elif facts.written.others_digest != gate.others_digest(facts.file.settings):
        yield Refuse(
            f"dockerd was not restarted, as {facts.file.path} may hold other changes "
            "that it has never run with.",
            "Check them, then run `swarm-gpu-agent sync --restart-docker`.",
        )
    else:
        yield restart.restart_or_refusal(facts, config.docker.unit, only_if_idle=True)
