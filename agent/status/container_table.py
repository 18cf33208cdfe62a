"""The containers of a `status` document that have to do with GPUs, one a row."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from agent.model.phrases import short_uuid
from agent.status.cells import UNKNOWN, Document, Row, duration, faint, size, table, title
from agent.util.durations import parse_timestamp
from agent.util.screen import STYLES, WIDTH, text

_ROOM_FOR_ANSWERS = 72
_LONG_IDLE = 600.0


def container_table(status: Document, width: int) -> Table | None:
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
    rows = [_row(container, status) for container in containers]
    return table(rows, width, spare="ID", without=without)


def _row(container: Document, status: Document) -> Row:
    gpus, wsl = status["gpus"], status["platform"] == "wsl"
    return {
        "CONTAINER": text(title(container)),
        "ID": faint(container["id"][:12]),
        "OWNER": text(container["owner"] or "-"),
        "ASSIGNED": _numbers(container["assigned"], gpus),
        "REACHES": _numbers(container["reachable"], gpus),
        "USES": faint("n/a") if wsl else _numbers(container["used"], gpus),
        "STATE": _state(container, status),
        **_figures(container, parse_timestamp(status["time"])),
    }


def _figures(container: Document, now: float) -> Row:
    if container["assigned"] == container["used"] == []:
        return dict.fromkeys(("MEMORY", "HELD", "IDLE"), faint("-"))
    since, idle = container["held_since"], container["idle_seconds"]
    return {
        "MEMORY": text(size(container["gpu_memory_bytes"])),
        "HELD": text(duration(now - parse_timestamp(since) if since else None)),
        "IDLE": text(duration(idle), STYLES["warning"] if (idle or 0) >= _LONG_IDLE else ""),
    }


def _numbers(uuids: Sequence[str] | None, gpus: Sequence[Document]) -> Text:
    """As the table of GPUs has them; the UUID's start for one that is not there."""
    if uuids is None:
        return text(UNKNOWN)
    known = {gpu["uuid"]: gpu["number"] for gpu in gpus}
    if len(known) > 3 and set(uuids) == set(known):
        return text("all")
    numbers = [number for uuid, number in known.items() if uuid in uuids]
    strangers = sorted(short_uuid(uuid) for uuid in uuids if uuid not in known)
    return text(",".join(numbers + strangers) or "-")


def _state(container: Document, status: Document) -> Text:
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
