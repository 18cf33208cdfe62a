"""Answers the board's requests from memory: the page's files, and the latest documents."""

import gzip
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

from agent.board import hosts
from agent.board.documents import Source, readings
from agent.board.reading import Packed

_PAGE = Path(__file__).with_name("page")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_ALWAYS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_WRONG_HOST = "The board does not answer under this host name. Start it with --allow-host NAME."
_MAX_PROBLEM = 300  # characters, so that a proxy's buffer has room for the headers

Request = Mapping[str, Any]  # WSGI


@dataclass(frozen=True)
class _Response:
    status: HTTPStatus
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


class Site:
    """Serves the board, as a WSGI application."""

    def __init__(
        self, source: Source, names: Collection[str], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """Takes the host names to answer under, beside `localhost` and IP addresses."""
        self._names = {"localhost", *names}
        self._clock = clock
        self._readings = readings(source, clock)
        # Read once, so that an upgrade cannot mix its page with this release's documents.
        self._files = {
            f"/{file.name}": (Packed.of(file.read_bytes()), _TYPES[file.suffix])
            for file in _PAGE.iterdir()
            if file.suffix in _TYPES
        }
        self._files["/"] = self._files["/index.html"]

    def __call__(self, request: Request, start_response: Any) -> Iterable[bytes]:
        """Answers one request."""
        response = self._answer(request)
        headers = {**_ALWAYS, **response.headers}
        if response.body:  # for HEAD, whose body the server drops
            headers["Content-Length"] = str(len(response.body))
        start_response(f"{response.status.value} {response.status.phrase}", list(headers.items()))
        return [response.body]

    def _answer(self, request: Request) -> _Response:
        # X-Forwarded-Host does not count, since a page's script can set it.
        if not hosts.is_own(request.get("HTTP_HOST", ""), self._names):
            return _text(HTTPStatus.FORBIDDEN, _WRONG_HOST)
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _text(HTTPStatus.METHOD_NOT_ALLOWED, "It is read-only.", {"Allow": "GET, HEAD"})
        path = request["PATH_INFO"]
        if path in self._files:
            packed, media_type = self._files[path]
            return _content(request, packed, {"Content-Type": media_type})
        if path in self._readings:
            return self._document(request, path)
        return _text(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _document(self, request: Request, path: str) -> _Response:
        """Sends a document. What changes while it stays the same goes in the headers."""
        latest = self._readings[path].look()
        name = dict(parse_qsl(request["QUERY_STRING"])).get("node", "")
        headers = {
            "Board-Reading": "yes" if latest.is_reading else "no",
            "Board-Problem": quote(latest.problem[:_MAX_PROBLEM], errors="backslashreplace"),
        }
        if latest.began is not None:
            headers["Board-Age"] = f"{self._clock() - latest.began:.1f}"
        if name not in latest.documents:  # none was read yet, or a node has joined since
            return _Response(HTTPStatus.NO_CONTENT, headers=headers)
        headers["Content-Type"] = "application/json"
        return _content(request, latest.documents[name], headers)


def _content(request: Request, packed: Packed, headers: Mapping[str, str]) -> _Response:
    headers = {**headers, "ETag": packed.tag, "Vary": "Accept-Encoding"}
    if request.get("HTTP_IF_NONE_MATCH") == packed.tag:
        return _Response(HTTPStatus.NOT_MODIFIED, headers=headers)
    if "gzip" in request.get("HTTP_ACCEPT_ENCODING", ""):
        return _Response(HTTPStatus.OK, packed.gzipped, {**headers, "Content-Encoding": "gzip"})
    return _Response(HTTPStatus.OK, gzip.decompress(packed.gzipped), headers)


def _text(status: HTTPStatus, words: str, headers: Mapping[str, str] | None = None) -> _Response:
    plain = {"Content-Type": "text/plain; charset=utf-8", **(headers or {})}
    return _Response(status, f"{words}\n".encode(), plain)
