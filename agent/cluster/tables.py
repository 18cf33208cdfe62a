"""Builds the tables of `cluster status`: by model, by GPU and by node."""

from collections import Counter
from collections.abc import Sequence

from agent.model.documents import Document
from agent.model.phrases import listing, short_uuid
from agent.status.tables import UNKNOWN, duration, sensors, size
from agent.util.durations import parse_timestamp
from agent.util.screen import STYLES, WIDTH, LongTable

_RARE_STATES = ("faulty", "cordoned", "excluded", "unknown")
_STATE_STYLES = {"free": "green", "FAULTY": STYLES["critical"], "cordoned": "yellow"}
_NO_HOLDER = {"held": "(a process)", "unknown": "? (not booked)"}
_MOST_HOLDERS = 3


def totals_table(totals: Sequence[Document]) -> LongTable:
    """Builds the table of GPU counts by model. A rare state that no GPU is in gets no column."""
    columns = {
        "GPUS": [total["gpus"] for total in totals],
        "FREE": [total["bookable"] for total in totals],
        "HELD": [total["held"] for total in totals],
    }
    rare = {state.upper(): [total[state] for total in totals] for state in _RARE_STATES}
    rare["UNAVAILABLE"] = [total["free"] - total["bookable"] for total in totals]
    columns |= {header: counts for header, counts in rare.items() if any(counts)}
    columns["FREE ON ONE NODE"] = [total["most_on_one_node"] for total in totals]
    rows = [
        [_model(total["model"]), *(str(counts[place]) for counts in columns.values())]
        for place, total in enumerate(totals)
    ]
    return LongTable(["MODEL", *columns], rows, figures=columns)


def gpus_table(cluster: Document, width: int) -> LongTable:
    """Builds the table of every GPU. Each row names its node, so that grep finds a whole answer."""
    now = parse_timestamp(cluster["time"])
    rows = [_row(node, gpu, now) for node in cluster["nodes"] for gpu in node["gpus"]]
    without = {"MODEL", "HELD"} if width < WIDTH else set()
    needs = sum(2 + max(len(header), *(len(row[header]) for row in rows)) for header in rows[0])
    for header in ("TEMP", "POWER"):  # they give way before a name is folded
        if needs - 2 > width or all(row[header] == UNKNOWN for row in rows):
            without.add(header)
    headers = [header for header in rows[0] if header not in without]
    return LongTable(
        headers,
        [[row[header] for header in headers] for row in rows],
        figures=("GPU", "MEMORY", "UTIL", "TEMP", "POWER", "HELD", "IDLE"),
        styles=[_STATE_STYLES.get(row["STATE"], "") for row in rows],
    )


def nodes_table(cluster: Document) -> LongTable:
    """Builds a table with one row for each GPU node, for a screen with no room for each GPU."""
    rows = []
    for node in cluster["nodes"]:
        if gpus := node["gpus"]:
            states = Counter(_state(node, gpu) for gpu in gpus)
            holders = (h["service"] or h["name"] for gpu in gpus for h in gpu["holders"])
            counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
            who = listing(dict.fromkeys(holders), _MOST_HOLDERS)
            rows.append([node["hostname"], _model(gpus[0]["name"]), counts, who or "-"])
    return LongTable(["NODE", "MODEL", "GPUS", "WHO"], rows)


def releases_table(nodes: Sequence[Document]) -> LongTable:
    """Builds the table of the agents' releases and gates, with one row for nodes that are alike."""
    alike: dict[tuple[str, str], list[str]] = {}
    for node in nodes:
        gate = gate_state(node) if node["gpus"] else "-"
        alike.setdefault((node["version"] or UNKNOWN, gate), []).append(node["hostname"])
    rows = [[*state, listing(names)] for state, names in sorted(alike.items())]
    return LongTable(["RELEASE", "GATE", "NODES"], rows)


def gate_state(node: Document) -> str:
    """Says whether a node's gate is in force, for a table."""
    return {True: "on", False: "off", None: UNKNOWN}[node["gate"]]


def _row(node: Document, gpu: Document, now: float) -> dict[str, str]:
    holders, percent = gpu["holders"], gpu["utilization"]
    held = [now - parse_timestamp(each["held_since"]) for each in holders if each["held_since"]]
    idle = [each["idle_seconds"] for each in holders]
    memory = f"{size(gpu['memory_used_bytes'])}/{size(gpu['memory_bytes'])}"
    temperature, power = sensors(gpu["health"])
    is_degraded = gpu["health"] is not None and gpu["health"]["state"] == "degraded"
    return {
        "NODE": node["hostname"],
        "GPU": gpu["number"] or UNKNOWN,
        "MODEL": _model(gpu["name"]) if gpu["name"] else short_uuid(gpu["uuid"] or UNKNOWN),
        "STATE": _state(node, gpu) + (", degraded" if is_degraded else ""),
        "MEMORY": memory if gpu["name"] else UNKNOWN,
        "UTIL": UNKNOWN if percent is None else f"{percent:.0f}%",
        "TEMP": temperature,
        "POWER": power,
        "HELD": duration(max(held, default=None)) if holders else "-",
        "IDLE": duration(None if None in idle else min(idle)) if holders else "-",
        "WHO": listing((_who(each) for each in holders), _MOST_HOLDERS)
        or _NO_HOLDER.get(gpu["state"], "-"),
    }


def _who(holder: Document) -> str:
    if holder["source"] == "swarm":
        return f"{holder['name']} (booked)"
    return f"{holder['name']} ({holder['owner']})" if holder["owner"] else str(holder["name"])


def _state(node: Document, gpu: Document) -> str:
    """Names a GPU's state for the screen.

    `free` is kept for what Swarm could book now. Any other vacant GPU says why Swarm cannot.
    """
    state = gpu["state"]
    if state == "unknown" and node["state"] == "down":
        return "down"
    if state == "faulty":
        return "FAULTY"
    if state != "free" or gpu["bookable"]:
        return str(state)
    if gpu["for_lease"]:
        return "for-lease"
    if node["state"] != "ready":
        return "node-away"
    return {"drain": "drained", "pause": "paused"}.get(node["availability"], "unoffered")


def _model(name: str | None) -> str:
    return name.removeprefix("NVIDIA ") if name else "(unknown)"
