"""Serves the status socket's clients. No number of them can keep the scanner busy."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

from agent.allocation.formats import STATUS_LINK
from agent.status import status_socket
from agent.status.status_socket import SCAN_TIMEOUT, encode
from agent.util.durations import format_duration
from agent.util.errors import AgentError

# The scanner settles it with `{"status": DOCUMENT}`, or `{"declined": WHY}`.
ScanRequest = futures.Future[dict[str, Any]]

MAX_CLIENTS = 16
_MIN_REST = 0.2
_SEND_TIMEOUT = 2.0
_TOO_SLOW = encode({"declined": f"did not finish a scan within {format_duration(SCAN_TIMEOUT)}"})


def link_for_gate(path: Path, run_folder: Path) -> None:
    """Shows the gate, which reads no config, where the socket is."""
    link = run_folder / STATUS_LINK
    try:
        link.unlink(missing_ok=True)
        link.symlink_to(path)
    except OSError as error:
        raise AgentError(
            f"Cannot make {link}: {error.strerror}.",
            "Until the agent is restarted, the gate goes by an inventory that may be a minute old.",
        ) from None


class StatusServer:
    """Gets each client a fresh scan. Clients who come while one is under way share the next."""

    def __init__(self, submit: Callable[[ScanRequest], None]) -> None:
        self._submit = submit
        self._greeting = encode(status_socket.release())
        self._slots = threading.BoundedSemaphore(MAX_CLIENTS)
        self._turn = threading.Lock()  # its holder requests the next scan, and guards these three
        self._reply = b""
        self._requested_at = -math.inf
        self._rest_until = -math.inf

    @contextlib.contextmanager
    def open_at(self, path: Path) -> Iterator[None]:
        """Listens at `path` for the length of the block, and serves each client on a thread."""
        closing = threading.Event()
        fix = "Until the agent is restarted, `status` scans for itself."
        with status_socket.listening(path, fix) as listener:
            acceptor = threading.Thread(
                target=self._admit, args=(listener, closing), name="status", daemon=True
            )
            acceptor.start()
            try:
                yield
            finally:
                closing.set()
                listener.shutdown(socket.SHUT_RDWR)  # ends the wait in accept
                acceptor.join()

    def _admit(self, listener: socket.socket, closing: threading.Event) -> None:
        while not closing.is_set():
            try:
                client, _ = listener.accept()
            except OSError:  # closed, or out of descriptors for now
                closing.wait(_MIN_REST)
                continue
            if self._slots.acquire(blocking=False):
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()
            else:
                client.close()
                closing.wait(0.01)  # a flood must not take the interpreter from the daemon

    def _serve(self, client: socket.socket) -> None:
        try:
            with client, contextlib.suppress(OSError):
                client.settimeout(_SEND_TIMEOUT)
                client.sendall(self._greeting)
                client.sendall(self._fresh_reply())
        finally:
            self._slots.release()

    def _fresh_reply(self) -> bytes:
        came_at = time.monotonic()
        if not self._turn.acquire(timeout=SCAN_TIMEOUT):
            return _TOO_SLOW
        try:
            if self._requested_at < came_at:
                self._request_scan()
            return self._reply
        finally:
            self._turn.release()

    def _request_scan(self) -> None:
        """Requests a scan, and keeps the reply.

        After a scan, the scanner is left alone for at least as long as that took.
        """
        time.sleep(max(0.0, self._rest_until - time.monotonic()))
        self._requested_at = time.monotonic()
        request: ScanRequest = futures.Future()
        self._submit(request)
        try:
            self._reply = encode(request.result(SCAN_TIMEOUT))
        except futures.TimeoutError:
            self._reply = _TOO_SLOW
        now = time.monotonic()
        self._rest_until = now + max(_MIN_REST, now - self._requested_at)
