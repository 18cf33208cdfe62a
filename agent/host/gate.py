"""Reads and writes the gate's files for the agent: wrapper script, inventory, claims, refusals."""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from agent.allocation import assignment, formats
from agent.allocation.allocate import NO_INVENTORY
from agent.gate import REFUSED, admission
from agent.host.installation import PACKAGE
from agent.host.linux import bundles, commands, files
from agent.model.setup import GateWrapper
from agent.model.snapshot import Container
from agent.util.errors import AgentError

_ASKS = (assignment.NAMING_VARIABLE, '"GPU_LEASE[A-Z_]*=[^"]')
_OUTRANK_VARIABLES = ("nvidia.com/gpu=", "nvidia-container-devices")
_ASKS_WITHOUT_CLAIM = ('"NVIDIA_VISIBLE_DEVICES=[^"v]', '"CUDA_VERSION=', *_OUTRANK_VARIABLES)
_MAY_ASK = (assignment.UNMARKED_VARIABLE,)  # on WSL or a Jetson
_HAS_NODES = ('"major": ?195', '"/dev/dxg"')  # as any privileged container does
_BROKEN = (
    "the agent's Python failed, so only a task whose GPUs are plainly free can have them. "
    "Reinstall swarm-gpu-agent, then run `swarm-gpu-agent sync`"
)
_RETIRED = (
    "the task has a count of GPUs, and the gate that would pick them was uninstalled. "
    "Advertise UUIDs in daemon.json, then restart dockerd"
)


def render_wrapper(wrapper: GateWrapper) -> str:
    """Returns the text of the gate's wrapper script, filled in from gate/stub.sh.

    Raises AgentError if the next runtime is not installed, or is the gate itself.
    """
    program, *arguments = wrapper.next_runtime
    found = shutil.which(program)
    if found is None:
        raise AgentError(
            f"The gate needs {program}, which is not installed.",
            "Install the NVIDIA Container Toolkit, or set gate.next_runtime.",
        )
    if Path(found).resolve() == Path(wrapper.path).resolve():
        raise AgentError(
            "The gate's next runtime is the gate itself.", "Correct gate.next_runtime."
        )
    asks, might_get = [*_ASKS], [*_MAY_ASK]
    if wrapper.counted:
        asks.append(_count_in(wrapper.counted))
    asks_for_claim = "|".join(asks + might_get)
    if wrapper.deny:
        asks += _ASKS_WITHOUT_CLAIM
        might_get += _HAS_NODES
    # Without `site`, Python starts in half the time. Appending keeps the standard library first.
    # In so short a life, collecting garbage and an orderly exit only cost time.
    root = str(PACKAGE.parent)
    start = (
        f"import gc, os, sys; gc.disable(); sys.path.append({json.dumps(root)}); "
        "from agent.gate.main import main; os._exit(main(*sys.argv[1:]))"
    )
    run_folder = os.path.dirname(wrapper.inventory)
    fields = {
        "ASKS_FOR_CLAIM": [asks_for_claim],
        "OUTRANKS_VARIABLES": ["|".join(_OUTRANK_VARIABLES + _HAS_NODES)],
        "INVENTORY": [wrapper.inventory],
        "CORDONS": [
            f"{wrapper.state_folder}/{formats.CORDONS_FILE}",
            f"{run_folder}/{formats.SPARE_PREFIX}{formats.CORDONS_FILE}",
        ],
        "FAILURE_FILE": [f"{run_folder}/{formats.FAILURE_FILE}"],
        "COMPLAINT": ["-t", formats.RUNTIME_NAME, _BROKEN],
        "ASKS_FOR_GPU": ["|".join(asks)],
        "MIGHT_GET_GPU": ["|".join(asks + might_get)],
        "PYTHON": [sys.executable, "-I", "-S", "-c", start],
        "SETTINGS": [wrapper.inventory, "deny" if wrapper.deny else "allow"],
        "REFUSED": [str(REFUSED)],
        "BROKEN": [_log_line(_BROKEN)],
        "COUNT_UNSETTLED": [_log_line(NO_INVENTORY)],
    }
    return _script("stub.sh", [found, *arguments], wrapper.counted, wrapper.keeps_runc, fields)


def render_retired_wrapper(
    next_runtime: tuple[str, ...], counted: tuple[str, ...] = (), keeps_runc: bool = False
) -> str:
    """Returns the script that replaces the gate's wrapper on uninstall. It needs no Python."""
    program, *arguments = next_runtime
    command = [shutil.which(program) or program, *arguments]
    fields = {"COUNT_UNSETTLED": [_log_line(_RETIRED)]}
    return _script("retired.sh", command, counted, keeps_runc, fields)


def _script(
    name: str,
    next_runtime: list[str],
    counted: tuple[str, ...],
    keeps_runc: bool,
    fields: dict[str, list[str]],
) -> str:
    """Fills in a script's @FIELDS@, with the files that it sources put in their place."""
    fields = fields | {
        "NEXT_RUNTIME": next_runtime,
        "NEXT_PROGRAM": next_runtime[:1],
        "OTHERS": ["runc" if keeps_runc else "next"],
        "CLAIM_FILE": [formats.CLAIM_FILE],
        "COUNTED": [" ".join(counted)],
        "HAS_COUNT": [_count_in(counted)],
    }
    folder = PACKAGE / "gate"
    template = re.sub(
        r"(?m)^\. (\w+\.sh)\n",
        lambda match: (folder / match[1]).read_text(),
        (folder / name).read_text(),
    )
    return re.sub(r"@(\w+)@", lambda match: shlex.join(fields[match[1]]), template)


def _count_in(variables: tuple[str, ...]) -> str:
    """Returns the `grep -E` pattern that finds a number in one of these variables of a spec."""
    names = "|".join(re.sub(r"[.*+?^$|(){}[\\]", r"\\\g<0>", name) for name in variables)
    return f'"({names})=[0-9]+"'


def _log_line(message: str) -> str:
    """Formats an error in the one form that reaches `docker run` and `docker service ps`."""
    return json.dumps({"level": "error", "msg": f"{formats.RUNTIME_NAME}: {message}"})


def counted_by_wrapper(path: Path) -> tuple[str, ...]:
    """Returns the variables that the installed wrapper script takes for counts.

    Unlike the inventory, that script outlasts a reboot.
    """
    return admission.counted_by_wrapper(str(path))


def keeps_runc(path: Path) -> bool | None:
    """Tells whether the installed script leaves other containers to runc, or None without one."""
    try:
        return b"\nothers=runc\n" in path.read_bytes()
    except OSError:
        return None


def has_failed(run_folder: Path) -> bool:
    """Tells whether the gate's Python failed, the last time that a container needed it."""
    return files.stamp(run_folder / formats.FAILURE_FILE) is not None


def has_wrapper(wrapper: GateWrapper) -> bool:
    """Tells whether exactly this wrapper is installed. Raises AgentError if it cannot be made."""
    return holds(Path(wrapper.path), render_wrapper(wrapper).encode())


def install_wrapper(wrapper: GateWrapper) -> None:
    """Installs the gate's wrapper script.

    It tries the new script before that takes the old one's place, as every container depends on it.
    """
    path, text = Path(wrapper.path), render_wrapper(wrapper).encode()
    trial = path.with_name(f"{path.name}.trial")
    with files.locked(path.parent):
        files.write_atomically(trial, text, mode=0o755)
        try:
            if commands.run(str(trial), "--version").returncode != 0:
                cause = f"{wrapper.next_runtime[0]} does not run, so the gate was not installed."
                raise AgentError(cause, f"Check `{wrapper.next_runtime[0]} --version`.")
            trial.replace(path)
        finally:
            trial.unlink(missing_ok=True)


def read_inventory(run_folder: Path) -> formats.Inventory | None:
    """Reads the inventory as the gate does. Returns None if it is missing or damaged."""
    try:
        return formats.load_inventory((run_folder / formats.INVENTORY_FILE).read_bytes())
    except (OSError, ValueError):
        return None


def inventory_problem(run_folder: Path) -> str:
    """Says why the gate cannot read the inventory, in words that complete "it ...".

    The result is empty if the gate can read it.
    """
    try:
        data = (run_folder / formats.INVENTORY_FILE).read_bytes()
        if not data.strip():
            return "is empty"
        formats.load_inventory(data)
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})" if os.geteuid() == 0 else ""
    except formats.LaterVersionError as error:
        return f"has {error}, from a later release"
    except ValueError:
        return "is cut short or damaged"
    return ""


def read_refusals(run_folder: Path) -> list[formats.Refusal]:
    """Returns the gate's records of refused containers, skipping any that cannot be read."""
    refusals = []
    for path in sorted((run_folder / formats.REFUSALS_FOLDER).glob("*.json")):
        with contextlib.suppress(OSError, ValueError):  # the gate deletes old ones at any time
            refusals.append(formats.load_refusal(path.read_bytes()))
    return refusals


def write_fates(run_folder: Path, fates: formats.Fates) -> None:
    """Hands a manager's answer to the gates that wait."""
    write(run_folder / formats.FATES_FILE, formats.dump_fates(fates))


def update_inventory(
    run_folder: Path, change: Callable[[formats.Inventory | None], formats.Inventory | None]
) -> None:
    """Changes the inventory under the run folder's lock.

    `change` takes the published inventory and returns a new one, or None to leave it.
    """
    with files.locked(run_folder):
        published = read_inventory(run_folder)
        fresh = change(published)
        if fresh is not None and fresh != published:
            data = formats.dump_inventory(fresh)
            files.write_atomically(run_folder / formats.INVENTORY_FILE, data)
            files.keep_room(run_folder)


def read_claim(container: Container) -> formats.Claim | None:
    """Returns a container's claim, or None if the gate left the container untouched.

    Raises OSError or ValueError if that is not known.
    """
    bundle = bundles.bundle_of(container)
    try:
        return formats.load_claim((bundle / formats.CLAIM_FILE).read_bytes())
    except FileNotFoundError:
        return None


def holds(path: Path, data: bytes) -> bool:
    """Tells whether a file can be read and has exactly this content."""
    try:
        return path.read_bytes() == data
    except OSError:
        return False


def write(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Replaces a file atomically, under its folder's lock."""
    with files.locked(path.parent):
        files.write_atomically(path, data, mode)
