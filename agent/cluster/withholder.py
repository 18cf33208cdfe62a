"""Runs the rounds of withholding in the daemon."""

import contextlib
import math
import time
from collections.abc import Sequence

from agent.cluster import placeholders, withholding
from agent.cluster.records import Swarm
from agent.cluster.rules import withhold
from agent.cluster.withholding import log_obstacle, log_step
from agent.cluster.withholding_records import Obstacle, Withholding
from agent.config.schema import Config
from agent.host.docker.manager import KeptManager
from agent.model.assessment import Assessment
from agent.model.events import Event
from agent.model.snapshot import Membership
from agent.part import NodeState, Part
from agent.util.errors import AgentError, NoAnswerError
from agent.util.log import LogOnce

_USUAL_REST = 5.0
_COLLISION_POLL = 0.5  # while one lasts, an update of its node can evict the task
_SHARE_OF_A_CORE = 0.2  # at most, so the leader of hundreds of nodes rests for longer


class Withholder(Part):
    """Manages the placeholders' image on any node that needs it, and their services on the leader.

    What it remembers only spares calls and log lines: each round plans from what is there.
    """

    name = "withholder"
    stop_timeout = 0  # each step is one call, so a stop need not wait for the round

    def __init__(self) -> None:
        self._manager = KeptManager()
        self._started_at = -math.inf
        self._cpu_seconds = 0.0  # of the last round
        self._at_risk: frozenset[str] = frozenset()
        self._poll_at = 0.0
        self._wanted_image: bool | None = None
        self._may_have_image = True
        self._may_have_placeholders = True
        self._obstacles: set[Obstacle] = set()
        self._image_trouble = LogOnce("withholding_failed")
        self._trouble = LogOnce("withholding_failed")

    def update(self, state: NodeState, _events: Sequence[Event]) -> float | None:
        """Runs a round if one is due, a placeholder collides, or this node now needs the image."""
        snapshot, config = state.scan.snapshot, state.scan.config
        if snapshot.engine is None:
            return None
        is_news = self._update_image_need(state.assessment, config)
        rest = max(min(config.verify.resync, _USUAL_REST), self._cpu_seconds / _SHARE_OF_A_CORE)
        left = self._started_at + rest - time.monotonic()
        if not is_news and left > 0 and not self._sees_collision(config):
            return min(left, _COLLISION_POLL) if self._at_risk else left
        self._started_at, self._at_risk = time.monotonic(), frozenset()
        if self._wanted_image or (self._wanted_image is False and self._may_have_image):
            self._sync_image(config)
        own = snapshot.engine.membership
        if own is not None and own.is_manager and snapshot.pause is None:
            if config.cluster.withhold:
                before = time.thread_time()
                self._withhold(config, own)
                self._cpu_seconds = time.thread_time() - before
            elif self._may_have_placeholders:
                self._clear_leftovers(config, own)
        if self._at_risk:
            self._put_off_poll(self._cpu_seconds)
            return _COLLISION_POLL
        return rest if config.cluster.is_served or config.cluster.withhold else None

    def _sees_collision(self, config: Config) -> bool:
        """Looks between the rounds for a task that Swarm has given a placeholder's UUID."""
        if not self._at_risk or time.monotonic() < self._poll_at:
            return False
        before, swarm = time.thread_time(), Swarm()
        # The next round reports a manager that does not answer.
        with contextlib.suppress(AgentError), self._manager.connect(config.docker) as api:
            swarm = placeholders.with_tasks_on(api, placeholders.read(api), self._at_risk)
        self._put_off_poll(time.thread_time() - before)
        return withhold.has_collision(swarm)

    def _put_off_poll(self, cpu_seconds: float) -> None:
        self._poll_at = time.monotonic() + max(_COLLISION_POLL, cpu_seconds / _SHARE_OF_A_CORE)

    def _update_image_need(self, assessment: Assessment, config: Config) -> bool:
        """Notes whether this node needs the image, and tells whether that need is new.

        The image should be here before the leader acts.
        """
        before = self._wanted_image
        engine = assessment.snapshot.engine
        if config.cluster.is_served and engine is not None and engine.in_swarm:
            self._wanted_image = withhold.wants_image(assessment)
        elif before:  # no leader hears of this node's GPUs any longer
            self._wanted_image = False
        return bool(self._wanted_image and not before)

    def _sync_image(self, config: Config) -> None:
        wanted = bool(self._wanted_image)
        with self._image_trouble, self._manager.connect(config.docker) as api:
            is_present = placeholders.has_image(api)
            self._may_have_image = wanted or is_present
            is_used = is_present and not wanted and placeholders.is_image_used(api)
            withholding.carry_out(api, withhold.plan_image(wanted, is_present, is_used), log_step)

    def _withhold(self, config: Config, own: Membership) -> None:
        self._may_have_placeholders = True
        with self._trouble, self._manager.connect(config.docker) as api:
            leads = placeholders.leads(api, own)
            plan = withholding.plan(api, config, own) if leads else Withholding()
            for obstacle in plan.obstacles:
                if obstacle not in self._obstacles:
                    log_obstacle(obstacle)
            self._obstacles, self._at_risk = set(plan.obstacles), plan.at_risk
            if plan.steps and placeholders.leads(api, own):  # still, after the wait for the agents
                withholding.carry_out(api, plan.steps, log_step)

    def _clear_leftovers(self, config: Config, own: Membership) -> None:
        """Removes the placeholders that are left after withholding was turned off.

        A follower leaves them to the leader, and checks again until they are gone.
        """
        self._obstacles = set()
        # A swarm that cannot be asked is no fault of a feature that is off.
        with contextlib.suppress(NoAnswerError):
            with self._manager.connect(config.docker) as api:
                swarm = placeholders.read(api)
            leftovers = withhold.own_placeholders(swarm)
            self._may_have_placeholders = bool(leftovers)
            if not leftovers:
                return
            with self._trouble, self._manager.connect(config.docker) as api:
                if placeholders.leads(api, own):
                    swarm = placeholders.with_nodes(api, swarm)
                    steps = withhold.plan_release(swarm, leftovers, "cluster.withhold is off")
                    withholding.carry_out(api, steps, log_step)
