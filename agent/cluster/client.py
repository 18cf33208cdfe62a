"""Sends one request to many agents at once over TLS, within a deadline that no answer can stretch.

It uses Tornado's connections and not its client, which leaves a socket open after a timeout. So
there is also nothing here that could look up a name, follow a redirect or use a proxy.
"""

import asyncio
import contextlib
import logging
import os
import resource
import socket
import ssl
from collections.abc import Mapping
from typing import NamedTuple

from tornado import httputil
from tornado.http1connection import HTTP1Connection, HTTP1ConnectionParameters
from tornado.iostream import SSLIOStream

from agent.util.durations import format_duration

MAX_BYTES = 4 * 2**20
_MAX_AT_ONCE = 1000
_LIMITS = HTTP1ConnectionParameters(
    no_keep_alive=True, max_header_size=16 * 2**10, max_body_size=2 * MAX_BYTES
)


class Request(NamedTuple):
    """Holds what to ask of each agent, and how many seconds each has to answer."""

    target: str  # a path, with its query
    patience: float
    method: str = "GET"


class Credentials(NamedTuple):
    """Holds a TLS context that checks the swarm's nodes, and the token if there is one to send."""

    context: ssl.SSLContext
    token: str | None


class Reply(NamedTuple):
    """Holds the status code and body of a complete HTTP response."""

    status: int
    body: bytes


class Failure(NamedTuple):
    """Says why a node gave no complete HTTP response."""

    why: str  # a sentence that holds nothing that was sent or received


Results = dict[str, Reply | Failure]  # by node id


def send_all(
    addresses: Mapping[str, str], port: int, request: Request, credentials: Credentials
) -> Results:
    """Sends the request to each node's IP address, once the peer has proved to be that node.

    `addresses` are by node id. Each node has the request's patience from its turn, and all together
    twice that, since the limit on open connections can make some wait for a turn.
    """
    logging.getLogger("tornado").setLevel(logging.CRITICAL)  # each failure is in the results
    return asyncio.run(_send_all(addresses, port, request, credentials)) if addresses else {}


async def _send_all(
    addresses: Mapping[str, str], port: int, request: Request, credentials: Credentials
) -> Results:
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    connections = asyncio.Semaphore(min(_MAX_AT_ONCE, open_files // 2))
    too_late = f"did not answer over TLS within {format_duration(request.patience)}"
    results: dict[str, Reply | str] = dict.fromkeys(addresses, too_late)

    async def send(node_id: str) -> None:
        async with connections:
            exchange = _send(node_id, (addresses[node_id], port), request, credentials)
            with contextlib.suppress(asyncio.TimeoutError):
                results[node_id] = await asyncio.wait_for(exchange, request.patience)

    tasks = []
    for node_id in addresses:
        tasks.append(asyncio.create_task(send(node_id)))
        # One at a time, or our own work on hundreds of handshakes would use up each one's patience.
        await asyncio.sleep(0)
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(asyncio.gather(*tasks), 2 * request.patience)
    return {
        key: each
        if isinstance(each, Reply)
        else Failure(f"Port {port} of {addresses[key]} {each}.")
        for key, each in results.items()
    }


async def _send(
    node_id: str, address: tuple[str, int], request: Request, credentials: Credentials
) -> Reply | str:
    """Returns the reply, or words on why there is none, which complete "The port ..."."""
    headers = httputil.HTTPHeaders({"Host": node_id, "Content-Length": "0"})
    if credentials.token is not None:
        headers["Authorization"] = f"Bearer {credentials.token}"
    start = httputil.RequestStartLine(request.method, request.target, "HTTP/1.1")
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    response = _Response()
    try:
        stream = SSLIOStream(
            socket.socket(family), ssl_options=credentials.context, max_buffer_size=2 * MAX_BYTES
        )
        with contextlib.closing(stream):
            await stream.connect(address, server_hostname=node_id)
            connection = HTTP1Connection(stream, is_client=True, params=_LIMITS)
            connection.write_headers(start, headers)
            connection.finish()
            await connection.read_response(response)
    except OSError as error:
        if why := _describe(getattr(error, "real_error", error)):
            return why
    except Exception:  # noqa: BLE001 - whatever one node sends, the others' answers count
        return "sent no complete HTTP answer"
    return response.result()


def _describe(error: BaseException | None) -> str:
    """Words a failure to connect. The result is empty if the peer merely hung up."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"did not prove to be that node ({error.verify_message.rstrip('.')})"
    if isinstance(error, ssl.SSLError):
        return f"failed at TLS ({getattr(error, 'reason', None) or 'it hung up'})"
    if isinstance(error, ConnectionRefusedError):
        return "has nothing listening"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return f"cannot be reached: {os.strerror(error.errno)}"
    return ""


class _Response(httputil.HTTPMessageDelegate):
    """Collects a response as Tornado parses it."""

    def __init__(self) -> None:
        self._status = 0
        self._announced_size = 0
        self._body = bytearray()
        self._is_complete = False

    def headers_received(
        self,
        start_line: httputil.RequestStartLine | httputil.ResponseStartLine,
        headers: httputil.HTTPHeaders,
    ) -> None:
        assert isinstance(start_line, httputil.ResponseStartLine)
        self._status = start_line.code
        with contextlib.suppress(ValueError):
            self._announced_size = int(headers.get("Content-Length", "0"))

    def data_received(self, chunk: bytes) -> None:
        self._body += chunk

    def finish(self) -> None:
        self._is_complete = True

    def result(self) -> Reply | str:
        if max(self._announced_size, len(self._body)) > MAX_BYTES:
            return f"sent more than {MAX_BYTES // 2**20} MiB"
        if not self._is_complete:
            return "sent no complete HTTP answer"
        return Reply(self._status, bytes(self._body))
