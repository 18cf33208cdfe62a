"""Draws the tables of `status`. A figure that is unknown is `?`, never 0."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from agent.model.phrases import counted, short_uuid
from agent.util.durations import format_duration, parse_timestamp
from agent.util.screen import STYLES, WIDTH, text

if TYPE_CHECKING:
    from agent.status.records import ContainerJson, GpuJson, HealthJson, Status

Row = dict[str, Text]  # by header

UNKNOWN = "?"
_FIGURES = ("MEMORY", "UTIL", "TEMP", "POWER", "HELD", "IDLE")
_KEPT_WHOLE = ("GPU", "STATE", "TREND", *_FIGURES)
_GAP, _WIDEST = 2, 23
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
_ROOM_FOR_ANSWERS = 72
_LONG_IDLE = 600.0


def table(rows: Sequence[Row], width: int, spare: str, without: Collection[str]) -> Table:
    """Lays out rows to fit `width`, leaving out the columns in `without`.

    Where room is short, the `spare` column goes, and then names fold. No figure is cut.
    """
    needs = {
        header: max(len(header), *(row[header].cell_len for row in rows))
        for header in rows[0]
        if header not in without
    }
    if sum(needs.values()) + _GAP * (len(needs) - 1) > width:
        del needs[spare]
    result = Table(box=None, pad_edge=False, header_style="bold")
    for header, need in needs.items():
        result.add_column(
            header,
            width=min(need, _WIDEST) if header in _KEPT_WHOLE else None,
            overflow="fold",
            justify="right" if header in _FIGURES else "left",
        )
    for row in rows:
        result.add_row(*(row[header] for header in needs))
    return result


def title(container: ContainerJson) -> str:
    """Returns a container's task name, or outside Swarm its own name."""
    return container["task"] or container["name"]


def size(count: int | None) -> str:
    """Formats bytes as GiB, or below that as MiB, so that a small figure does not pass for none."""
    if count is None:
        return UNKNOWN
    if count < 2**30:
        return f"{count / 2**20:.0f}M" if count else "0"
    return f"{count / 2**30:.1f}".removesuffix(".0") + "G"


def duration(seconds: float | None) -> str:
    """Formats a duration to the second below a minute, and to the minute from there."""
    if seconds is None:
        return UNKNOWN
    whole = max(0, int(seconds))
    return format_duration(whole if whole < 60 else whole - whole % 60)


def sensors(health: HealthJson | None) -> tuple[str, str]:
    """Formats a GPU's temperature and power."""
    celsius = health["temperature_celsius"] if health else None
    watts = health["power_watts"] if health else None
    return UNKNOWN if celsius is None else f"{celsius}C", UNKNOWN if watts is None else f"{watts}W"


def faint(words: str) -> Text:
    """Returns the words as dim text."""
    return text(words, "dim")


def gpu_table(status: Status, width: int, trends: Trends | None = None) -> Table:
    """Builds the table with a row for each GPU. It has a TREND column only if given `trends`."""
    without = {"TREND"} if trends is None else set()
    if width < _ROOM_FOR_MODEL:
        without.add("MODEL")
    rows = [_gpu_row(gpu, status, trends or {}) for gpu in status["gpus"]]
    for header in ("TEMP", "POWER"):
        is_known = any(row[header].plain != UNKNOWN for row in rows)
        if width < WIDTH or not is_known:
            without.add(header)
    return table(rows, width, spare="UUID", without=without)


def count_states(status: Status) -> str:
    """Counts the GPUs by state, as in "8 GPUs: 5 held, 3 free"."""
    gpus = status["gpus"]
    states = Counter(_gpu_state(gpu).lower().replace(UNKNOWN, "unknown") for gpu in gpus)
    total = counted(len(gpus), "device" if any(gpu["mig"] for gpu in gpus) else "GPU")
    return f"{total}: {', '.join(f'{count} {state}' for state, count in states.most_common())}"


def _gpu_row(gpu: GpuJson, status: Status, trends: Trends) -> Row:
    state, percent = _gpu_state(gpu), gpu["utilization"]
    style, health = _STATE_STYLES.get(state, ""), gpu.get("health")
    if health and health["state"] == "degraded":
        state, style = f"{state}, degraded", STYLES["warning"]
    temperature, power = sensors(health)
    return {
        "GPU": text(gpu["number"]),
        "UUID": faint(short_uuid(gpu["uuid"])),
        "MODEL": text(_model(gpu)),
        "STATE": text(state, style),
        "MEMORY": text(f"{size(gpu['memory_used_bytes'])}/{size(gpu['memory_bytes'])}"),
        "UTIL": text(UNKNOWN if percent is None else f"{percent}%"),
        "TEMP": text(temperature),
        "POWER": text(power),
        "TREND": text("".join(map(_bar, trends.get(gpu["uuid"], ()))).rjust(TREND_LENGTH), "cyan"),
        "WHO": _who(gpu, status),
    }


def _gpu_state(gpu: GpuJson) -> str:
    """Words a GPU's state. One kept for leases has words of its own, as Swarm cannot book it."""
    words = {"faulty": "FAULTY", "unknown": UNKNOWN}
    if gpu["for_lease"]:
        words |= {"free": "for-lease", "held": "leased"}
    return words.get(gpu["state"], gpu["state"])


def _model(gpu: GpuJson) -> str:
    _, is_instance, profile = gpu["name"].partition(" MIG ")
    return f"MIG {profile}" if is_instance else gpu["name"].removeprefix("NVIDIA ")


def _bar(percent: int | None) -> str:
    """Draws a percentage as one bar. The lowest is for no work at all."""
    if percent is None:
        return " "
    return _BARS[math.ceil(min(percent, 100) / 100 * (len(_BARS) - 1))]


def _who(gpu: GpuJson, status: Status) -> Text:
    """Names those who were assigned a GPU, and then whoever else has a process on it."""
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


def _users(gpu: GpuJson, status: Status) -> dict[str, bool]:
    """Maps the name of each user of a GPU to whether a finding objects to it."""
    findings = (finding for finding in status["findings"] if gpu["uuid"] in finding["gpus"])
    offending = {pid for finding in findings for pid in finding["pids"]}
    titles = {container["id"]: title(container) for container in status["containers"]}
    users: dict[str, bool] = {}
    for process in gpu["processes"] or ():
        place = "process" if process["container"] is None else "host"
        name = titles.get(process["container"] or "", f"{process['name']} ({place})")
        users[name] = users.get(name, False) or process["pid"] in offending
    return users


def container_table(status: Status, width: int) -> Table | None:
    """Builds the table of containers that may have, reach or use a GPU, or None if none does."""
    computing = {p["container"] for gpu in status["gpus"] for p in gpu["processes"] or ()}
    containers = [
        container
        for container in sorted(status["containers"], key=title)
        if container["assigned"] != [] or container["reachable"] or container["id"] in computing
    ]
    if not containers:
        return None
    without = set()
    if width < WIDTH or not any(container["owner"] for container in containers):
        without.add("OWNER")
    if width < _ROOM_FOR_ANSWERS:
        without |= {"ASSIGNED", "REACHES", "USES"}
    rows = [_container_row(container, status) for container in containers]
    return table(rows, width, spare="ID", without=without)


def _container_row(container: ContainerJson, status: Status) -> Row:
    gpus, wsl = status["gpus"], status["platform"] == "wsl"
    return {
        "CONTAINER": text(title(container)),
        "ID": faint(container["id"][:12]),
        "OWNER": text(container["owner"] or "-"),
        "ASSIGNED": _numbers(container["assigned"], gpus),
        "REACHES": _numbers(container["reachable"], gpus),
        "USES": faint("n/a") if wsl else _numbers(container["used"], gpus),
        "STATE": _container_state(container, status),
        **_figures(container, parse_timestamp(status["time"])),
    }


def _figures(container: ContainerJson, now: float) -> Row:
    if container["assigned"] == container["used"] == []:
        return dict.fromkeys(("MEMORY", "HELD", "IDLE"), faint("-"))
    since, idle = container["held_since"], container["idle_seconds"]
    return {
        "MEMORY": text(size(container["gpu_memory_bytes"])),
        "HELD": text(duration(now - parse_timestamp(since) if since else None)),
        "IDLE": text(duration(idle), STYLES["warning"] if (idle or 0) >= _LONG_IDLE else ""),
    }


def _numbers(uuids: Sequence[str] | None, gpus: Sequence[GpuJson]) -> Text:
    """Numbers GPUs as the table of GPUs does. One that is not there gets its UUID's start."""
    if uuids is None:
        return text(UNKNOWN)
    known = {gpu["uuid"]: gpu["number"] for gpu in gpus}
    if len(known) > 3 and set(uuids) == set(known):
        return text("all")
    numbers = [number for uuid, number in known.items() if uuid in uuids]
    strangers = sorted(short_uuid(uuid) for uuid in uuids if uuid not in known)
    return text(",".join(numbers + strangers) or "-")


def _container_state(container: ContainerJson, status: Status) -> Text:
    assigned = set(container["assigned"] or ())
    words = [
        text(f["code"].upper() if f["severity"] == "critical" else f["code"], STYLES[f["severity"]])
        for f in status["findings"]
        if f["container"] == container["id"]
        or (f["code"] in ("double-booked", "gpu-fault") and assigned.intersection(f["gpus"]))
    ]
    if container["victim"]:
        words.insert(0, text("VICTIM", "bold magenta"))
    if container["exempt"]:
        words.append(faint("exempt"))
    if container["claim"].get("kind") == "monitor":
        words.append(faint("monitor"))
    if container["state"] != "running":
        words.append(faint(container["state"]))
    if words:
        return Text(", ").join(words)
    use_is_missing = container["used"] is None and status["platform"] != "wsl"
    if None in (container["assigned"], container["reachable"]) or use_is_missing:
        return text("unknown", STYLES["unknown"])
    return text("ok", STYLES["ok"]) if assigned else faint("no reservation")
