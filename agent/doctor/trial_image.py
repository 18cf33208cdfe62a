"""Builds the trial's image from this host's `sleep`, and what it and the toolkit need.

The files are copied rather than mounted, so that neither a user namespace, SELinux nor a confined
dockerd stands in the way. Being the host's own, they suit its processor.
"""

import io
import re
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from agent.allocation import trial
from agent.host.linux import commands
from agent.util.errors import NoAnswerError

# The toolkit's hooks run ldconfig in the container's root, and take these for granted.
_FOLDERS = ("/etc/ld.so.conf.d", "/tmp", "/usr/bin", "/usr/lib", "/usr/lib64", "/var/cache")
_LD_SO_CONF = b"include /etc/ld.so.conf.d/*.conf\n"
# Its config may name the image's ldconfig. On Ubuntu the second is a script around the first.
_LDCONFIGS = ("/sbin/ldconfig.real", "/sbin/ldconfig")
_LIBRARY = re.compile(r"(/\S+) \(0x")


@dataclass(frozen=True)
class Image:
    """Holds the image's files as a tar archive, and the LD_LIBRARY_PATH to run it with."""

    archive: bytes
    library_path: str  # the image has no cache to find its libraries by


def build() -> Image:
    """Packs `sleep`, its libraries and ldconfig. Raises NoAnswerError if one cannot be read."""
    sleep = shutil.which("sleep") or "/bin/sleep"
    libraries = _LIBRARY.findall(commands.run("ldd", sleep).stdout)  # none, if it is static
    sources = {trial.PROGRAM: sleep} | {library: library for library in libraries}
    if ldconfig := next(filter(shutil.which, _LDCONFIGS), None):
        sources |= dict.fromkeys(_LDCONFIGS, ldconfig)
    try:
        files = {name: Path(source).read_bytes() for name, source in sources.items()}
    except OSError as error:
        cause = f"Cannot read {error.filename}: {error.strerror}."
        raise NoAnswerError(cause, "Check that `sleep` is installed.") from None
    folders = dict.fromkeys(str(Path(library).parent) for library in libraries)
    return Image(_archive(files | {"/etc/ld.so.conf": _LD_SO_CONF}), ":".join(folders))


def _archive(files: dict[str, bytes]) -> bytes:
    parents = {str(parent) for name in (*files, *_FOLDERS) for parent in Path(name).parents[:-1]}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in sorted({*parents, *_FOLDERS, *files}):
            entry, data = tarfile.TarInfo(name.lstrip("/")), files.get(name, b"")
            entry.type = tarfile.REGTYPE if name in files else tarfile.DIRTYPE
            entry.mode, entry.size = 0o755, len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
