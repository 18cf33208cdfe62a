"""The GPUs of a `status` document, one a row."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from rich.table import Table
from rich.text import Text

from agent.model.phrases import counted, short_uuid
from agent.status.cells import UNKNOWN, Document, Row, faint, size, table, title
from agent.util.screen import STYLES, text

# Recent utilisation by UUID, oldest first.
Trends = Mapping[str, Iterable[int | None]]
TREND_LENGTH = 8

_BARS = "▁▂▃▄▅▆▇█"
_ROOM_FOR_MODEL = 72
_STATE_STYLES = {
    "free": "green",
    "for-lease": "cyan",
    "FAULTY": STYLES["critical"],
    "cordoned": "yellow",
    "excluded": "dim",
    UNKNOWN: STYLES["unknown"],
}


def gpu_table(status: Document, width: int, trends: Trends | None = None) -> Table:
    without = {"TREND"} if trends is None else set()
    if width < _ROOM_FOR_MODEL:
        without.add("MODEL")
    rows = [_row(gpu, status, trends or {}) for gpu in status["gpus"]]
    return table(rows, width, spare="UUID", without=without)


def tally(status: Document) -> str:
    """As in: 8 GPUs: 5 held, 3 free."""
    gpus = status["gpus"]
    states = Counter(_state(gpu).lower().replace(UNKNOWN, "unknown") for gpu in gpus)
    total = counted(len(gpus), "device" if any(gpu["mig"] for gpu in gpus) else "GPU")
    return f"{total}: {', '.join(f'{count} {state}' for state, count in states.most_common())}"


def _row(gpu: Document, status: Document, trends: Trends) -> Row:
    state, percent = _state(gpu), gpu["utilization"]
    return {
        "GPU": text(gpu["number"]),
        "UUID": faint(short_uuid(gpu["uuid"])),
        "MODEL": text(_model(gpu)),
        "STATE": text(state, _STATE_STYLES.get(state, "")),
        "MEMORY": text(f"{size(gpu['memory_used_bytes'])}/{size(gpu['memory_bytes'])}"),
        "UTIL": text(UNKNOWN if percent is None else f"{percent}%"),
        "TREND": text("".join(map(_bar, trends.get(gpu["uuid"], ()))).rjust(TREND_LENGTH), "cyan"),
        "WHO": _who(gpu, status),
    }


def _state(gpu: Document) -> str:
    """Swarm cannot book a GPU that is kept for leases, so that one has words of its own."""
    words = {"faulty": "FAULTY", "unknown": UNKNOWN}
    if gpu["for_lease"]:
        words |= {"free": "for-lease", "held": "leased"}
    return str(words.get(gpu["state"], gpu["state"]))


def _model(gpu: Document) -> str:
    _, is_instance, profile = gpu["name"].partition(" MIG ")
    return f"MIG {profile}" if is_instance else str(gpu["name"].removeprefix("NVIDIA "))


def _bar(percent: int | None) -> str:
    """The lowest is for no work at all."""
    if percent is None:
        return " "
    return _BARS[math.ceil(min(percent, 100) / 100 * (len(_BARS) - 1))]


def _who(gpu: Document, status: Document) -> Text:
    """Those who were assigned it, and then whoever else has a process on it."""
    if gpu["awaits_instances"]:
        return faint("no MIG instances")
    users = _users(gpu, status)
    holders = [title(c) for c in status["containers"] if gpu["uuid"] in (c["assigned"] or ())]
    cells = []
    for name in dict.fromkeys((*sorted(holders), *users)):
        if users.get(name):
            cells.append(text(f"{name} (!)", STYLES["critical"]))
        elif name in users or gpu["processes"] is None:
            cells.append(text(name))
        else:
            cells.append(Text.assemble(text(name), faint(" (no process)")))
    use_is_missing = gpu["processes"] is None and status["platform"] != "wsl"
    if use_is_missing or not status["containers_known"] or gpu["state"] == "unknown":
        cells.append(text(UNKNOWN))
    return Text(", ").join(cells) or faint("-")


def _users(gpu: Document, status: Document) -> dict[str, bool]:
    """By name, whether a finding objects to it."""
    findings = (finding for finding in status["findings"] if gpu["uuid"] in finding["gpus"])
    offending = {pid for finding in findings for pid in finding["pids"]}
    titles = {container["id"]: title(container) for container in status["containers"]}
    users: dict[str, bool] = {}
    for process in gpu["processes"] or ():
        place = "process" if process["container"] is None else "host"
        name = titles.get(process["container"], f"{process['name']} ({place})")
        users[name] = users.get(name, False) or process["pid"] in offending
    return users
