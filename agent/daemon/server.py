"""The daemon's read-only HTTP port."""

import contextlib
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

from agent.config import split_address
from agent.errors import AgentError
from agent.report.metrics import Metrics


@contextlib.contextmanager
def serving(metrics: Metrics, listen: str) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    host, port = split_address(listen)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        cause = f"Cannot serve metrics on {listen}: {error.strerror}."
        raise AgentError(cause, "Change metrics.listen, then reload the agent.") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
