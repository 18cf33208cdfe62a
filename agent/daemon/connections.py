"""Serves a WSGI application on one socket, in plain HTTP or TLS as each client begins.

Anyone may be able to connect, so the number of connections, their time and their sizes are bounded.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.iostream import IOStream, SSLIOStream
from tornado.wsgi import WSGIContainer

from agent.util.log import log

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]  # WSGI
GetContext = Callable[[], ssl.SSLContext | None]  # None: hang up on TLS

PEER_CERTIFICATE = "swarm_gpu_agent.peer_certificate"  # in a request's WSGI environment
# Of connections that wait on their client, for the request or for the answer to be read.
_MAX_WAITING = 64
_MAX_SECONDS = 10.0
_MAX_BUSY = 64  # of those whose request is being answered, or waits for a thread
_MAX_HEADER_BYTES = 16 * 2**10
_REST_AFTER_FAILURE = 0.1
_TLS_HANDSHAKE = b"\x16"


@contextlib.contextmanager
def serving(
    listener: socket.socket,
    application: Application,
    get_context: GetContext = lambda: None,
    *,
    threads: int,
    max_body_bytes: int = 2**10,
) -> Iterator[None]:
    """Answers one request on each connection, for the length of the block."""
    # They would write a line of plain text, or a traceback, for what any client does wrong.
    for name in ("tornado", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    listener.setblocking(False)
    pool, all_there = ThreadPoolExecutor(threads, "http"), threading.Barrier(threads)
    # All start now, so that a daemon's count of threads stays the same, and shows any leak.
    list(pool.map(lambda _: all_there.wait(), range(threads)))
    loop, stopping = asyncio.new_event_loop(), asyncio.Event()

    async def serve() -> None:
        container = _Container(_reporting(application), pool)
        connections = _Connections(container, get_context, max_body_bytes)
        loop.add_reader(listener, connections.accept, listener)
        await stopping.wait()
        loop.remove_reader(listener)
        await connections.close()

    thread = threading.Thread(
        target=loop.run_until_complete, args=(serve(),), name="http", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()
        pool.shutdown(wait=False, cancel_futures=True)
        loop.close()


def _reporting(application: Application) -> Application:
    """Logs the first request that fails within it; more would let a client flood the log."""
    has_failed = threading.Event()

    def answer(request: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        try:
            body = application(request, start_response)
        except Exception as error:  # noqa: BLE001 - the client gets its answer all the same
            if not has_failed.is_set():
                has_failed.set()
                cause = f"A request was answered with HTTP 500 ({type(error).__name__})."
                log.error("metrics_failed", message=cause, fix="If scrapes fail, report a bug.")
            start_response("500 Internal Server Error", [])
            return []
        return [] if request["REQUEST_METHOD"] == "HEAD" else body

    return answer


class _Container(WSGIContainer):
    def environ(self, request: HTTPServerRequest) -> dict[str, Any]:
        certificate = request.get_ssl_certificate() if request.protocol == "https" else None
        return super().environ(request) | {PEER_CERTIFICATE: certificate}


class _Newcomer:
    """Stands for a connection whose first byte has yet to tell whether it speaks TLS."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client

    def closed(self) -> bool:
        return False

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._client)
        self._client.close()


class _Connections:
    """Hands connections to Tornado, and hangs up on those that are too slow or too many.

    The oldest make way for new ones, so that idlers cannot keep a scrape out.
    """

    def __init__(self, container: _Container, get_context: GetContext, max_body: int) -> None:
        self._container = container
        self._get_context = get_context
        self._loop = asyncio.get_running_loop()
        self._http = HTTPServer(
            self._take_request,
            no_keep_alive=True,
            max_header_size=_MAX_HEADER_BYTES,
            max_body_size=max_body,
        )
        self._max_buffer = 2**17 + max_body
        self._waiting: dict[_Newcomer | IOStream, asyncio.TimerHandle] = {}  # oldest first
        self._busy: set[asyncio.Task[None]] = set()

    def accept(self, listener: socket.socket) -> None:
        """Takes one connection a turn, so that those of a burst are read as they come."""
        try:
            client, address = listener.accept()
        except BlockingIOError:
            return
        except OSError:  # out of descriptors, so trying again at once would spin
            time.sleep(_REST_AFTER_FAILURE)
            return
        client.setblocking(False)
        newcomer = _Newcomer(client)
        self._loop.add_reader(client, self._begin, newcomer, client, address)
        self._wait_on(newcomer, self._loop.time() + _MAX_SECONDS)

    async def close(self) -> None:
        for connection in list(self._waiting):
            self._hang_up(connection)
        for task in self._busy:
            task.cancel()
        await self._http.close_all_connections()
        await asyncio.gather(*self._busy, return_exceptions=True)

    def _begin(self, newcomer: _Newcomer, client: socket.socket, address: Any) -> None:
        self._loop.remove_reader(client)
        deadline = self._stop_waiting(newcomer)
        try:
            if client.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
                stream = IOStream(client, self._max_buffer)
            elif context := self._get_context():
                secure = context.wrap_socket(
                    client, server_side=True, do_handshake_on_connect=False
                )
                stream = SSLIOStream(secure, self._max_buffer)
            else:
                raise ConnectionError("TLS is not spoken here")
        except OSError:
            client.close()
            return
        self._wait_on(stream, deadline)
        self._http.handle_stream(stream, address)

    def _take_request(self, request: HTTPServerRequest) -> None:
        stream: IOStream = request.connection.stream  # type: ignore[union-attr]
        self._stop_waiting(stream)
        if len(self._busy) >= _MAX_BUSY:
            stream.close()
            return
        task = self._loop.create_task(self._answer(request, stream))
        self._busy.add(task)
        task.add_done_callback(self._busy.discard)

    async def _answer(self, request: HTTPServerRequest, stream: IOStream) -> None:
        try:
            await self._container.handle_request(request)
        except (OSError, ValueError, AttributeError):  # the client has gone, or its Host is junk
            stream.close()
        finally:
            self._wait_on(stream, self._loop.time() + _MAX_SECONDS)

    def _wait_on(self, connection: _Newcomer | IOStream, deadline: float) -> None:
        self._waiting[connection] = self._loop.call_at(deadline, self._hang_up, connection)
        for each in [each for each in self._waiting if each.closed()]:
            self._stop_waiting(each)
        if len(self._waiting) > _MAX_WAITING:
            self._hang_up(next(iter(self._waiting)))

    def _stop_waiting(self, connection: _Newcomer | IOStream) -> float:
        """Ends the watch on a connection, and returns the deadline that it had."""
        timer = self._waiting.pop(connection, None)
        if timer is None:
            return 0.0
        timer.cancel()
        return timer.when()

    def _hang_up(self, connection: _Newcomer | IOStream) -> None:
        self._stop_waiting(connection)
        connection.close()
