"""Builds the trial's image from this host's `sleep` and Python, and what they and the toolkit need.

The files are copied rather than mounted, so that neither a user namespace, SELinux nor a confined
dockerd stands in the way. Being the host's own, they suit its processor.
"""

import io
import os
import re
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from agent.allocation import trial
from agent.host import cuda_probe
from agent.host.linux import commands
from agent.util.errors import NoAnswerError

# Not imported, as the agent runs on a Python without ctypes too.
_HOME = os.path.dirname(trial.PROGRAM)
_PYTHON, _MODULES, _PROBE = f"{_HOME}/python", f"{_HOME}/modules", f"{_HOME}/cuda_probe.py"
_FLAGS = ("-S", "-B", "-Xutf8")
# Only `init`, which makes no context: a job may start on the trial's GPU at any moment.
START_CUDA = (_PYTHON, *_FLAGS, _PROBE, "init")
# The toolkit's hooks run ldconfig in the container's root, and take these for granted.
_FOLDERS = ("/etc/ld.so.conf.d", "/tmp", "/usr/bin", "/usr/lib", "/usr/lib64", "/var/cache")
_LD_SO_CONF = b"include /etc/ld.so.conf.d/*.conf\n"
# Its config may name the image's ldconfig. On Ubuntu the second is a script around the first.
_LDCONFIGS = ("/sbin/ldconfig.real", "/sbin/ldconfig")
_LIBRARY = re.compile(r"(/.+) \(0x")
# libcuda links to these parts of glibc, which a program built for glibc 2.34 or later does not.
_FOR_LIBCUDA = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1")
# Loads the probe without running it, and prints the name and the file of each module that took.
_LIST_MODULES = """
import sys
exec(open(sys.argv[1]).read(), {"__name__": "probe"})
for module in list(sys.modules.values()):
    if (spec := getattr(module, "__spec__", None)) and spec.has_location:
        print(spec.name, spec.origin)
"""

Files = dict[str, bytes]  # by their paths in the image


@dataclass(frozen=True)
class Image:
    """Holds the image's files as a tar archive, and the variables to run its programs with."""

    archive: bytes
    environment: tuple[str, ...]
    why_no_python: str = ""  # without it, the trial cannot start CUDA


def build() -> Image:
    """Packs `sleep`, ldconfig and, if it can, Python. Raises NoAnswerError if it cannot at all."""
    sleep = shutil.which("sleep") or "/bin/sleep"
    sources = {trial.PROGRAM: sleep} | _libraries_of(sleep)
    if ldconfig := next(filter(shutil.which, _LDCONFIGS), None):
        sources |= dict.fromkeys(_LDCONFIGS, ldconfig)
    files, why_no_python = _read(sources), ""
    try:
        files |= _read(_python(sys.executable))
    except NoAnswerError as error:
        why_no_python = error.cause
    # The image has no cache to find its libraries by.
    folders = dict.fromkeys(os.path.dirname(name) for name in files if _is_library(name))
    environment = (
        f"LD_LIBRARY_PATH={':'.join(folders)}",
        f"PYTHONHOME={_HOME}",
        f"PYTHONPATH={_MODULES}",
    )
    return Image(_archive(files | {"/etc/ld.so.conf": _LD_SO_CONF}), environment, why_no_python)


def _python(interpreter: str) -> dict[str, str]:
    """Returns the few files that the CUDA probe needs of a Python, by their paths in the image."""
    listed = commands.run(interpreter, "-I", *_FLAGS, "-c", _LIST_MODULES, cuda_probe.__file__)
    if listed.returncode != 0:
        last_line = listed.stderr.strip().rpartition("\n")[2]
        raise NoAnswerError(f"{interpreter} cannot load the test: {last_line}.", "")
    sources = {_PYTHON: interpreter, _PROBE: cuda_probe.__file__}
    for line in listed.stdout.splitlines():
        module, _, file = line.partition(" ")
        depth = module.count(".") + (2 if Path(file).stem == "__init__" else 1)
        sources[os.path.join(_MODULES, *Path(file).parts[-depth:])] = file
    # ldd takes $ORIGIN from the name that it is given, which in a virtual environment is a link's.
    extensions = (file for file in sources.values() if file.endswith(".so"))
    libraries = _libraries_of(os.path.realpath(interpreter), *extensions)
    for libc in [Path(name) for name in libraries if Path(name).name == "libc.so.6"]:
        parts = (libc.with_name(name) for name in _FOR_LIBCUDA)
        libraries |= {str(part): str(part) for part in parts if part.exists()}
    return sources | libraries


def _libraries_of(*programs: str) -> dict[str, str]:
    """Returns what the programs link to, by its path in the image. A static one needs nothing."""
    found = _LIBRARY.findall(commands.run("ldd", *programs).stdout)
    # A preloaded library can bring in the host's libcuda, and so hide a toolkit that adds none.
    return {os.path.normpath(file): file for file in found if "/libcuda.so" not in file}


def _is_library(name: str) -> bool:
    return ".so" in os.path.basename(name) and not name.startswith(_MODULES)


def _read(sources: dict[str, str]) -> Files:
    try:
        return {name: Path(source).read_bytes() for name, source in sources.items()}
    except OSError as error:
        cause = f"Cannot read {error.filename}: {error.strerror}."
        raise NoAnswerError(cause, "Check that it is installed.") from None


def _archive(files: Files) -> bytes:
    parents = {str(parent) for name in (*files, *_FOLDERS) for parent in Path(name).parents[:-1]}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in sorted({*parents, *_FOLDERS, *files}):
            entry, data = tarfile.TarInfo(name.lstrip("/")), files.get(name, b"")
            entry.type = tarfile.REGTYPE if name in files else tarfile.DIRTYPE
            entry.mode, entry.size = 0o755, len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
