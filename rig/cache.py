"""Build products that are slow to make, kept between runs outside the checkout."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path


def cached(name, inputs, build):
    """Return the directory that `build(directory)` fills, building it once per `inputs`."""
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    entry = _cache_directory() / f"{name}-{key}"
    if entry.exists():
        return entry
    with open(f"{entry}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():  # Another run may have built it while this one waited.
            _build_atomically(entry, build)
    return entry


def _cache_directory():
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = base / "swarm-gpu-agent-tests"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _build_atomically(entry, build):
    partial = Path(f"{entry}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # What an interrupted build left.
    partial.mkdir()
    build(partial)
    partial.rename(entry)
