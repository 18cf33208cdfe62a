"""Keeps the daemon's sockets open: for metrics, for the other agents, and for the docker group."""

import contextlib
import functools
import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app

from agent.cluster import relay
from agent.config.schema import Config
from agent.config.values import split_address
from agent.daemon import connections
from agent.daemon.connections import Application, GetContext
from agent.daemon.routes import THREADS, Routes
from agent.host.docker import swarm_tls
from agent.model.events import Event
from agent.model.findings import new_finding
from agent.model.snapshot import Membership
from agent.part import NodeState, Part
from agent.status import status_socket
from agent.status.metrics import Metrics
from agent.util.errors import AgentError
from agent.util.log import LogOnce

_CHECK_EVERY = 2.0
_BACKLOG = 2048
_METRICS_FIX = "Change metrics.listen and reload, or free it: the agent keeps trying."
_CLUSTER_FIX = (
    "Free that port. If the address is not on this machine, as behind NAT, set metrics.listen to "
    "0.0.0.0 and that port."
)


class HttpServer(Part):
    """Follows the config, and the node's place in the swarm, and tries again after a failure."""

    name = "HTTP server"
    takes_stale_states = True

    def __init__(self, metrics: Metrics, routes: Routes, on_change: Callable[[], None]) -> None:
        """Takes `on_change`, which is called when Swarm has changed the node's certificates."""
        self._routes = routes
        self._on_change = on_change
        self._config = Config()
        self._own = Membership()
        self._certificates: object = None
        self._context: ssl.SSLContext | None = None
        self._shares_port = False
        self._metrics_port = _Listener(
            lambda listen: serving(listen, routes, metrics, self._context_on_metrics_port)
        )
        self._cluster_port = _Listener(
            lambda listen: serving(listen, routes, None, lambda: self._context)
        )
        self._relay = _Listener(lambda _: self._relaying())
        self._metrics_trouble = LogOnce("metrics_failed")

    def configure(self, config: Config) -> None:
        """Passes the config to the routes, and moves the listeners if their addresses changed."""
        self._routes.configure(config)
        self._config = config
        self._listen()

    def update(self, state: NodeState, _events: Sequence[Event]) -> float:
        """Takes up a join, a leave, a new role or a new certificate."""
        engine = state.scan.snapshot.engine
        # While dockerd is down or starting, what it last said stands.
        if engine and engine.membership and (engine.membership.node_id or not engine.in_swarm):
            self._own = self._routes.membership = engine.membership
        if self._own.certificates:
            earlier, self._certificates = self._certificates, swarm_tls.stamp(self._own)
            if earlier not in (None, self._certificates):
                self._on_change()
        self._listen()
        return _CHECK_EVERY

    def close(self, _events: Sequence[Event]) -> None:
        """Closes the sockets, and stops their threads."""
        for listener in (self._relay, self._cluster_port, self._metrics_port):
            listener.move_to(None)

    def _listen(self) -> None:
        own, cluster, metrics = self._own, self._config.cluster, self._config.metrics.listen
        is_wanted = bool(cluster.listen and own.node_id and own.address)
        self._shares_port = is_wanted and _covers(metrics, own.address, cluster.port)
        own_port = f"{own.address}:{cluster.port}" if is_wanted and not self._shares_port else None
        if own_port != self._cluster_port.address:  # it may be in the way of the metrics' new one
            self._cluster_port.move_to(None)
        with self._metrics_trouble:
            self._metrics_port.move_to(metrics)
        try:
            self._relay.move_to(str(relay.SOCKET) if own.is_manager else None)
            self._cluster_port.move_to(own_port)
            if is_wanted:
                self._context = swarm_tls.server_context(own, self._config.docker)
            if self._shares_port and self._metrics_trouble.cause:
                raise AgentError(self._metrics_trouble.cause, _METRICS_FIX)
        except AgentError as error:
            message = f"The other agents or the `cluster` commands cannot reach it. {error.cause}"
            self.findings = (new_finding("cluster-cut-off", "node", message, error.fix),)
        else:
            self.findings = ()

    def _context_on_metrics_port(self) -> ssl.SSLContext | None:
        return self._context if self._shares_port else None

    @contextlib.contextmanager
    def _relaying(self) -> Iterator[None]:
        def answer(request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
            return relay.answer(self._own, self._config, request, start_response)

        with (
            status_socket.listening(relay.SOCKET, "Make room in /run.") as listener,
            connections.serving(
                listener, answer, threads=relay.MAX_AT_ONCE, max_body_bytes=relay.MAX_BYTES
            ),
        ):
            yield


class _Listener:
    """Keeps one socket open, at an address that may change."""

    def __init__(self, serve: Callable[[str], contextlib.AbstractContextManager[None]]) -> None:
        self._serve = serve
        self._open = contextlib.ExitStack()
        self.address: str | None = None

    def move_to(self, address: str | None) -> None:
        if address == self.address:  # so a reload that keeps it interrupts no request
            return
        self._open.close()
        self.address = None
        if address is not None:
            self._open.enter_context(self._serve(address))
            self.address = address


@contextlib.contextmanager
def serving(
    listen: str, routes: Routes, metrics: Metrics | None, get_context: GetContext = lambda: None
) -> Iterator[None]:
    """Serves the routes over TLS for the length of the block.

    With `metrics`, plain HTTP gets them on every path, but for the routes if there is a token.
    """
    scrape = _tls_only if metrics is None else _scraper(metrics)

    def answer(request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        is_route = metrics is not None and routes.serves_in_plain(request["PATH_INFO"])
        if is_route or request["wsgi.url_scheme"] == "https":
            return routes.answer(request, start_response)
        return scrape(request, start_response)

    try:
        family, address = _resolve(listen)
        listener = socket.create_server(
            address, family=family, backlog=_BACKLOG, dualstack_ipv6=family == socket.AF_INET6
        )
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not a valid address"
        what, fix = ("TLS", _CLUSTER_FIX) if metrics is None else ("metrics", _METRICS_FIX)
        raise AgentError(f"Cannot serve {what} on {listen}: {why}.", fix) from None
    with listener, connections.serving(listener, answer, get_context, threads=THREADS):
        yield


def _scraper(metrics: Metrics) -> Application:
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    scrape: Application = make_wsgi_app(registry)
    return scrape


def _tls_only(_request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    start_response("400 Bad Request", [("Content-Type", "text/plain")])
    return [b"This port speaks only TLS. Metrics are at metrics.listen.\n"]


def _resolve(listen: str) -> tuple[socket.AddressFamily, Any]:
    family, *_, address = socket.getaddrinfo(*split_address(listen), type=socket.SOCK_STREAM)[0]
    return family, address


@functools.lru_cache(maxsize=1)  # a host name would be looked up at every check
def _covers(listen: str | None, swarm_address: str, port: int) -> bool:
    """Tells whether the metrics' socket also gets the connections to this address and port."""
    if listen is None:
        return False
    try:
        _, (host, its_port, *_) = _resolve(listen)
        bound, wanted = ipaddress.ip_address(host), ipaddress.ip_address(swarm_address)
    except (OSError, ValueError):
        return False
    is_any = bound.is_unspecified and bound.version >= wanted.version  # :: takes IPv4 too
    return its_port == port and (is_any or bound == wanted)
