"""The swarm: three managers and an old worker, all with GPUs, and who may use which node when."""

import contextlib
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rig.boot import boot_node
from rig.cluster import form_cluster
from soak.planter import DOCKER_ERRORS
from soak.swarm.site import SEATS, Site, cards

_NAMES = ("manager-1", "manager-2", "manager-3", "worker")


@contextlib.contextmanager
def set_up(patience: float) -> Iterator["Stage"]:
    with contextlib.ExitStack() as stack:
        sites = []
        for number, name in enumerate(_NAMES):
            node = stack.enter_context(boot_node(cards(number), old=name == "worker"))
            sites.append(Site(name, node, patience))
        stage = Stage(sites)
        stage.on_each(Site.prepare)
        form_cluster([site.node for site in stage.managers], [stage.worker.node])
        # Or Swarm would give up on a node that is slow or frozen, and end its tasks.
        sites[0].node.docker("swarm", "update", "--dispatcher-heartbeat=10m")
        for site in sites:
            stack.enter_context(site.running())
        stage.on_each(Site.start_agent)
        yield stage


class Stage:
    def __init__(self, sites: Sequence[Site]) -> None:
        self.sites = sites
        *self.managers, self.worker = sites
        self.manager_in_use = sites[0]  # the manager that takes the orders
        self._seated: Counter[Site] = Counter()
        self._closed: set[Site] = set()
        self._seating = threading.Condition()

    def on_each(self, step: Callable[[Site], None]) -> None:
        with ThreadPoolExecutor(len(self.sites)) as threads:
            list(threads.map(step, self.sites))

    @contextlib.contextmanager
    def seat(self, choice: Sequence[Site], chance: random.Random) -> Iterator[Site]:
        """Room for an episode, at one of those sites."""

        def with_room() -> list[Site]:
            return [s for s in choice if s not in self._closed and self._seated[s] < SEATS]

        with self._seating:
            site = chance.choice(self._seating.wait_for(with_room))
            self._seated[site] += 1
        try:
            yield site
        finally:
            with self._seating:
                self._seated[site] -= 1
                self._seating.notify_all()

    @contextlib.contextmanager
    def alone_at(self, site: Site) -> Iterator[None]:
        """Waits for the episodes there to end, and lets no other begin."""
        with self._seating:
            self._closed.add(site)
            self._seating.wait_for(lambda: not self._seated[site])
        try:
            yield
        finally:
            with self._seating:
                self._closed.remove(site)
                self._seating.notify_all()

    def nodes(self, ask: Site) -> dict[Site, dict[str, Any]]:
        """Swarm's record of each. Empty while that manager cannot tell."""
        by_name = {site.node.name: site for site in self.sites}
        with contextlib.closing(ask.connect(timeout=3)) as api, contextlib.suppress(*DOCKER_ERRORS):
            return {by_name[node["Description"]["Hostname"]]: node for node in api.nodes()}
        return {}

    def leader(self, ask: Site) -> Site | None:
        nodes = self.nodes(ask).items()
        return next((s for s, node in nodes if node.get("ManagerStatus", {}).get("Leader")), None)

    def is_whole(self) -> bool:
        """Whether every manager has a full quorum, and every node has reported to the leader."""
        for manager in self.managers:
            nodes = self.nodes(manager).values()
            reach = [node.get("ManagerStatus", {}).get("Reachability") for node in nodes]
            ready = [node for node in nodes if node["Status"]["State"] == "ready"]
            if (reach.count("reachable"), len(ready)) != (len(self.managers), len(self.sites)):
                return False
        return True
