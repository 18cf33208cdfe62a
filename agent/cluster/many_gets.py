"""Sends one GET to many addresses at once, within a deadline that no answer can stretch.

It is on bare sockets because requests has no such deadline, and needs a thread for each address.
So there is also nothing here that could look up a name, follow a redirect or use a proxy.
"""

import asyncio
import contextlib
import http.client
import io
import os
import resource
from collections.abc import Collection
from typing import Any, NamedTuple, cast

from agent.util.durations import format_duration

MAX_BYTES = 4 * 2**20
_MAX_AT_ONCE = 1000


class Reply(NamedTuple):
    """Holds the status code and body of a complete HTTP response."""

    status: int
    body: bytes


class Failure(NamedTuple):
    """Says why an address gave no complete HTTP response."""

    why: str  # it completes "The address ...", and holds nothing that was sent or received


def get_all(
    addresses: Collection[str], port: int, target: str, token: str, patience: float
) -> dict[str, Reply | Failure]:
    """Sends the GET to each IP address, and returns the results by address.

    Each has `patience` seconds from its turn, and all together twice that, since the limit on open
    connections can make some wait for a turn.
    """
    request = f"GET {target} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
    return asyncio.run(_get_all(addresses, port, request, patience)) if addresses else {}


async def _get_all(
    addresses: Collection[str], port: int, request: bytes, patience: float
) -> dict[str, Reply | Failure]:
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    connections = asyncio.Semaphore(min(_MAX_AT_ONCE, open_files // 2))
    too_late = Failure(f"did not answer within {format_duration(patience)}")
    results: dict[str, Reply | Failure] = dict.fromkeys(addresses, too_late)

    async def get(address: str) -> None:
        async with connections:
            with contextlib.suppress(asyncio.TimeoutError):
                results[address] = await asyncio.wait_for(_get(address, port, request), patience)

    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(get, results)), 2 * patience)
    return results


async def _get(address: str, port: int, request: bytes) -> Reply | Failure:
    data = bytearray()
    try:
        reader, writer = await asyncio.open_connection(address, port)
        try:
            writer.write(request)
            while chunk := await reader.read(2**16):
                data += chunk
                if len(data) > MAX_BYTES:
                    return Failure(f"sent more than {MAX_BYTES // 2**20} MiB")
        finally:
            writer.transport.abort()
    except ConnectionRefusedError:
        return Failure("has nothing listening")
    except OSError as error:
        return Failure(f"cannot be reached: {os.strerror(error.errno or 0)}")
    return _parse(data)


class _Received(io.BytesIO):
    """Stands in for the socket that http.client expects, with bytes already received."""

    def makefile(self, _mode: str) -> "_Received":
        return self


def _parse(data: bytearray) -> Reply | Failure:
    response = http.client.HTTPResponse(cast(Any, _Received(data)))
    try:
        response.begin()
        return Reply(response.status, response.read())
    except (http.client.HTTPException, ValueError, OverflowError):
        return Failure("sent no complete HTTP answer")
