"""Listens for the board's viewers, with the daemon's bounds on connections."""

import contextlib
import ipaddress
import signal
import socket
from collections.abc import Collection

from agent.board.documents import Source
from agent.board.site import Site
from agent.daemon import connections
from agent.util.errors import AgentError
from agent.util.say import say, say_note

_THREADS = 2  # no request waits for anything
_BACKLOG = 1024


def serve(source: Source, address: tuple[str, int], names: Collection[str]) -> None:
    """Prints the board's URL, and serves it until Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), _listen(*address) as listener:
        host, port, *_ = listener.getsockname()
        own = {address[0], *names}
        if not ipaddress.ip_address(host).is_loopback:
            own.add(socket.gethostname().lower())
            say_note("The board has no login. Whoever reaches this address sees all names on it.")
        with connections.serving(listener, Site(source, own), threads=_THREADS):
            say(f"The board is at http://{_join(host, port)}/ until Ctrl-C.")
            while True:
                signal.pause()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not a valid address"
        raise AgentError(
            f"Cannot serve the board on {_join(host, port)}: {str(why).partition(' (')[0]}.",
            "If a board runs there already, open that one. If not, give another --listen.",
        ) from None


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
