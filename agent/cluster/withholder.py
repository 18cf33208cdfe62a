"""Runs the rounds of withholding in the daemon."""

import contextlib
import math
import time
from collections.abc import Sequence

from agent.cluster import placeholders, withholding
from agent.cluster.rules import withhold
from agent.cluster.withholding import log_obstacle, log_step
from agent.cluster.withholding_records import Obstacle, Withholding
from agent.config.schema import Config
from agent.host.docker.manager import manager
from agent.model.assessment import Assessment
from agent.model.events import Event
from agent.part import NodeState, Part
from agent.util.errors import AgentError, NoAnswerError
from agent.util.log import LogOnce

_LONGEST_REST = 5.0


class Withholder(Part):
    """Manages the placeholders' image on any node that needs it, and their services on the leader.

    What it remembers only spares calls and log lines: each round plans from what is there.
    """

    name = "withholder"
    stop_timeout = 0  # each step is one call, so a stop need not wait for the round

    def __init__(self) -> None:
        self._started_at = -math.inf
        self._wanted_image: bool | None = None
        self._may_have_image = True
        self._may_have_placeholders = True
        self._obstacles: set[Obstacle] = set()
        self._image_trouble = LogOnce("withholding_failed")
        self._trouble = LogOnce("withholding_failed")

    def update(self, state: NodeState, _events: Sequence[Event]) -> float | None:
        """Runs a round if one is due, or at once if this node has just come to need the image."""
        snapshot, config = state.scan.snapshot, state.scan.config
        if snapshot.engine is None:
            return None
        is_news = self._update_image_need(state.assessment, config)
        rest = min(config.verify.resync, _LONGEST_REST)
        if not is_news and (left := self._started_at + rest - time.monotonic()) > 0:
            return left
        self._started_at = time.monotonic()
        if self._wanted_image or (self._wanted_image is False and self._may_have_image):
            self._sync_image(config)
        may_act = snapshot.engine.manager and snapshot.pause is None
        if may_act and config.cluster.withhold:
            self._withhold(config)
        elif may_act and self._may_have_placeholders:
            self._clear_leftovers(config)
        return rest if config.cluster.token_file else None

    def _update_image_need(self, assessment: Assessment, config: Config) -> bool:
        """Notes whether this node needs the image, and tells whether that need is new.

        The image should be here before the leader acts.
        """
        before = self._wanted_image
        if config.cluster.token_file is not None:
            self._wanted_image = withhold.wants_image(assessment)
        elif before:  # no leader hears of this node's GPUs any longer
            self._wanted_image = False
        return bool(self._wanted_image and not before)

    def _sync_image(self, config: Config) -> None:
        wanted = bool(self._wanted_image)
        with self._image_trouble, manager(config.docker, local=True) as api:
            is_present = placeholders.has_image(api)
            self._may_have_image = wanted or is_present
            is_used = is_present and not wanted and placeholders.is_image_used(api)
            withholding.carry_out(api, withhold.plan_image(wanted, is_present, is_used), log_step)

    def _withhold(self, config: Config) -> None:
        self._may_have_placeholders = True
        with self._trouble, manager(config.docker, local=True) as api:
            if config.cluster.token_file is None:
                raise AgentError(
                    "cluster.withhold is on, but without a token no agent can be asked.",
                    "Set cluster.token_file on every node.",
                )
            plan = withholding.plan(api, config) if placeholders.leads(api) else Withholding()
            for obstacle in plan.obstacles:
                if obstacle not in self._obstacles:
                    log_obstacle(obstacle)
            self._obstacles = set(plan.obstacles)
            if plan.steps and placeholders.leads(api):  # still, after the wait for the agents
                withholding.carry_out(api, plan.steps, log_step)

    def _clear_leftovers(self, config: Config) -> None:
        """Removes the placeholders that are left after withholding was turned off.

        A follower leaves them to the leader, and checks again until they are gone.
        """
        self._obstacles = set()
        # A swarm that cannot be asked is no fault of a feature that is off.
        with contextlib.suppress(NoAnswerError):
            with manager(config.docker, local=True) as api:
                swarm = placeholders.read(api)
            leftovers = withhold.own_placeholders(swarm)
            self._may_have_placeholders = bool(leftovers)
            if not leftovers:
                return
            with self._trouble, manager(config.docker, local=True) as api:
                if placeholders.leads(api):
                    swarm = placeholders.with_nodes(api, swarm)
                    steps = withhold.plan_release(swarm, leftovers, "cluster.withhold is off")
                    withholding.carry_out(api, steps, log_step)
