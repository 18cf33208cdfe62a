"""Serves the daemon's read-only HTTP port. Any local user can reach it, so all of it is bounded."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import WSGITask

from agent.config.schema import Config, split_address
from agent.daemon.routes import MAX_INQUIRIES, MAX_QUERIES, Routes
from agent.model.events import Event
from agent.part import NodeState, Part
from agent.status.metrics import Metrics
from agent.util.errors import AgentError
from agent.util.log import LogOnce, log

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]  # WSGI

# Of connections that wait on their client, for the request or for the answer to be read.
_MAX_WAITING = 64
_MAX_SECONDS = 10.0
_LISTEN_AGAIN_AFTER = 5.0
_SETTINGS: dict[str, Any] = {
    "threads": 2 + MAX_QUERIES + MAX_INQUIRIES,
    "connection_limit": 2 * _MAX_WAITING,
    "backlog": 2048,
    "max_request_header_size": 16 * 2**10,
    "max_request_body_size": 2**10,
}


class HttpServer(Part):
    """Keeps the port open at the address in the config, and tries again while that is taken."""

    name = "HTTP server"
    takes_stale_states = True

    def __init__(self, metrics: Metrics, routes: Routes) -> None:
        self._metrics = metrics
        self._routes = routes
        self._listener = contextlib.ExitStack()
        self._address: str | None = None
        self._listening_on: str | None = None
        self._trouble = LogOnce("metrics_failed")

    def configure(self, config: Config) -> None:
        """Passes the config to the routes, and moves the listener if its address has changed."""
        self._routes.configure(config)
        self._address = config.metrics.listen
        self._listen()

    def update(self, _state: NodeState, _events: Sequence[Event]) -> float | None:
        """Tries to listen if it does not yet, and asks to be called again until it does."""
        self._listen()
        return None if self._listening_on == self._address else _LISTEN_AGAIN_AFTER

    def close(self, _events: Sequence[Event]) -> None:
        """Closes the port, and stops the server's threads."""
        self._listener.close()

    def _listen(self) -> None:
        if self._address == self._listening_on:  # so a reload that keeps it interrupts no scrape
            return
        self._listener.close()
        self._listening_on = None
        if self._address is not None:
            with self._trouble:
                self._listener.enter_context(serving(self._metrics, self._address, self._routes))
                self._listening_on = self._address


@contextlib.contextmanager
def serving(metrics: Metrics, listen: str, routes: Routes) -> Iterator[None]:
    """Serves the routes, and metrics on every other path, for the length of the block."""
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    scrape: Application = make_wsgi_app(registry)

    def answer(request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if routes.serves(request["PATH_INFO"]):
            return routes.answer(request, start_response)
        return scrape(request, start_response)

    with _bind(listen) as listener, _running(_reporting(answer), listener):
        yield


def _bind(listen: str) -> socket.socket:
    try:
        host, port = split_address(listen)
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        is_ipv6 = family == socket.AF_INET6
        return socket.create_server(address, family=family, dualstack_ipv6=is_ipv6)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not a valid address"
        cause = f"Cannot serve metrics on {listen}: {why}."
        raise AgentError(
            cause, "Change metrics.listen and reload, or free it: the agent keeps trying."
        ) from None


def _reporting(application: Application) -> Application:
    """Logs the first request that fails within it; more would let a client flood the log."""
    has_failed = threading.Event()

    def answer(request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        try:
            return application(request, start_response)
        except Exception as error:
            if not has_failed.is_set():
                has_failed.set()
                cause = f"A request was answered with HTTP 500 ({type(error).__name__})."
                log.error("metrics_failed", message=cause, fix="If scrapes fail, report a bug.")
            raise

    return answer


class _LastRequest(WSGITask):
    def start(self) -> None:
        super().start()
        self.set_close_on_finish()


class _Connection(HTTPChannel):
    """Serves one request, so that a client can neither stay for ever nor pile up answers."""

    task_class = _LastRequest


@contextlib.contextmanager
def _running(application: Application, listener: socket.socket) -> Iterator[None]:
    # It would write a line of plain text, or a traceback, for what any client does wrong.
    logging.getLogger("waitress").setLevel(logging.CRITICAL)
    sockets: dict[int, Any] = {}
    server: Any = create_server(application, sockets, sockets=[listener], **_SETTINGS)
    server.channel_class = _Connection
    stopping = threading.Event()

    def serve() -> None:
        while not stopping.is_set():
            wasyncore.loop(timeout=1, use_poll=True, map=sockets, count=1)
            _hang_up_on_idlers(server.active_channels.values())

    thread = threading.Thread(target=serve, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        server.pull_trigger()
        thread.join()
        server.task_dispatcher.shutdown()
        wasyncore.close_all(sockets)


def _hang_up_on_idlers(oldest_first: Iterable[HTTPChannel]) -> None:
    """Closes the connections that have waited too long on their client, or are too many.

    Left alone, waitress stops accepting once it is full, and idlers would keep a scrape out.
    """
    waiting = [connection for connection in oldest_first if not connection.requests]
    surplus, now = len(waiting) - _MAX_WAITING, time.time()
    for place, connection in enumerate(waiting):
        if place < surplus or abs(now - connection.creation_time) > _MAX_SECONDS:
            connection.handle_close()
