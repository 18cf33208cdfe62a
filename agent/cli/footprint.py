"""Keeps the daemon's process small. Each of these steps saves up to a megabyte or two."""

import contextlib
import ctypes
import gc
import importlib
import os
import sys
import warnings

from agent.util.imports import defer

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
# Libraries try these, and do without them.
_OPTIONAL = ("rich", "charset_normalizer", "chardet", "curses", "bz2", "lzma")
# Libraries import these for what the daemon seldom or never does.
_SELDOM_USED = ("gzip", "html", "idna", "logging.handlers", "tarfile", "tornado.process")


def before_imports() -> None:
    """Keeps the libraries from loading what is of no use to the daemon."""
    _keep_the_heap_small()
    for name in _OPTIONAL:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    # requests then takes an answer that names no encoding for UTF-8.
    warnings.filterwarnings("ignore", "Unable to find acceptable character detection")
    defer(*_SELDOM_USED)
    _import_tornado_without_public_roots()


def after_imports() -> None:
    """Spares the garbage collector from looking through the code again and again."""
    gc.collect()
    gc.freeze()


def _keep_the_heap_small() -> None:
    """Stops glibc from keeping the largest message's worth of memory for each thread, for good."""
    with contextlib.suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 64 * 2**10)


def _import_tornado_without_public_roots() -> None:
    """Keeps Tornado from loading them for its default context, as we always give it our own."""
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("tornado.netutil")
    del os.environ["SSL_CERT_FILE"]
    if before is not None:
        os.environ["SSL_CERT_FILE"] = before
