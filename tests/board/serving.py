"""The real board on a port of its own, over the demo's swarm, with a clock that a test moves."""

import contextlib
import http.client
import socket
from collections import Counter

from agent.board.documents import Source
from agent.board.site import Site
from agent.daemon import connections
from agent.demo.team import NODES, Team
from rig.wait import wait_for


class Board:
    def __init__(self):
        self.team = Team(NODES)
        self.now = 0.0
        self.reads = Counter()
        self.before_reading = lambda: None  # it may block, or raise
        self.edit = lambda status: None
        self.port = 0
        self._open = contextlib.ExitStack()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def start(self):
        listener = self._open.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = listener.getsockname()[1]
        site = Site(
            Source(self._status, self._history, self._usage), {"gpus.example.com"}, lambda: self.now
        )
        self._open.enter_context(connections.serving(listener, site, threads=2))

    def stop(self):
        self._open.close()

    def get(self, path, method="GET", **headers):
        """Returns the response, with its `body` read."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, path, headers=named)
            response = connection.getresponse()
            response.body = response.read()
            return response

    def settled(self, path):
        """Returns the first response that comes while nothing is being read."""

        def response():
            got = self.get(path)
            return got if got.headers["Board-Reading"] == "no" else None

        return wait_for(response, "the reading to end")

    def _status(self):
        self.reads["status"] += 1
        self.before_reading()
        status = self.team.status()
        self.edit(status)
        return status

    def _history(self, since):
        self.reads["history"] += 1
        return self.team.history(since)

    def _usage(self, since):
        self.reads["usage"] += 1
        return self.team.usage(since)
