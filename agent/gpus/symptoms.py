"""Lists the rules by which a reading shows that a card is faulty or degraded.

A false alarm takes a good GPU away, so each rule says what healthy cards it must spare.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agent.model.health import CardHealth, Repairs, Signals
from agent.model.phrases import counted
from agent.model.snapshot import Gpu

BUSY = 80  # percent
_GIB = 2**30
_RESETS = {1: "a reset", 4: "a reset once its jobs have ended"}  # by NVML's recovery action
_REBOOTS = {2: "a reboot", 6: "a reset of its bus", 7: "a reboot"}
_MOST_RETIRED_PAGES = 63
_FABRIC_STATES = {1: "has not started", 2: "is still in progress"}
_FABRIC_COMPLETED = 3
_NOT_SUPPORTED = 3  # NVML's error
_HW_SLOWDOWN, _SW_THERMAL, _HW_THERMAL, _POWER_BRAKE = 0x8, 0x20, 0x40, 0x80
_NARROWEST_SLOT = 4
# These share their processor's bus and memory, so NVML's figures for both mean something else.
_SUPERCHIP = re.compile(r"\bG[HB]\d{2,3}\b")

RESET = "Once its jobs have ended, run `swarm-gpu-agent pause`, `nvidia-smi -r -i {index}` and "
RESET += "`swarm-gpu-agent resume`; or drain the node and reboot it."
REBOOT = "Drain the node and reboot it."
RETURN = "Have the card checked with NVIDIA's field diagnostic, and return it."
FABRIC = "Start nvidia-fabricmanager, in exactly the driver's version. If that fails, reboot."


class Card(NamedTuple):
    """Holds all that a rule may go by."""

    gpu: Gpu
    now: Signals
    before: CardHealth
    peers: Sequence[tuple[Gpu, Signals]] = ()  # the node's other cards of this model


class Sign(NamedTuple):
    """Holds what a rule has seen: the reading in words, and a level that grows as it worsens."""

    text: str
    level: int = 0


class Rule(NamedTuple):
    """Describes one symptom: how to see it, and what it means."""

    cause: str
    group: str  # of the signals that it reads
    check: Callable[[Card], Sign | None]
    cure: str
    is_fault: bool = True  # or else the card is degraded
    needs_load: bool = False  # an idle card neither shows nor disproves it
    is_normal_at_boot: bool = False


def _memory_worn_out(card: Card) -> Sign | None:
    rows, pages = card.now.remapped_rows or Repairs(), card.now.retired_pages or Repairs()
    retired = (pages.correctable or 0) + (pages.uncorrectable or 0)
    if rows.failed or card.now.is_unrepairable:
        return Sign("has bad memory that it could not replace", rows.uncorrectable or 0)
    if retired >= _MOST_RETIRED_PAGES:
        return Sign(f"has retired {retired} pages of memory, and can retire no more", retired)
    return None


def _sram_worn_out(card: Card) -> Sign | None:
    if not card.now.is_sram_worn:
        return None
    return Sign("has passed NVIDIA's limit of uncorrectable errors in its SRAM")


def _ecc_errors(card: Card) -> Sign | None:
    """Goes by the errors since the driver was loaded. Those of earlier boots were repaired."""
    if not (errors := card.now.ecc_errors):
        return None
    return Sign(f"has had {counted(errors, 'uncorrectable ECC error')} since its reset", errors)


def _repair_pending(card: Card) -> Sign | None:
    repairs = card.now.remapped_rows or card.now.retired_pages or Repairs()
    # Memory whose errors were all corrected has spoiled nothing.
    if not repairs.pending or (repairs.correctable and repairs.uncorrectable == 0):
        return None
    return Sign("has bad memory that stays in use until it is reset", repairs.uncorrectable or 0)


def _reboot_asked(card: Card) -> Sign | None:
    action = _REBOOTS.get(card.now.recovery_action or 0)
    return Sign(f"needs {action}, says its driver") if action else None


def _reset_asked(card: Card) -> Sign | None:
    action = "a reset" if card.now.wants_reset else _RESETS.get(card.now.recovery_action or 0)
    return Sign(f"needs {action}, says its driver") if action else None


def _fabric(card: Card) -> Sign | None:
    state, status = card.now.fabric_state or 0, card.now.fabric_status
    if state in _FABRIC_STATES:
        return Sign(f"is not in the NVLink fabric: its registration {_FABRIC_STATES[state]}")
    # In any other state, the status means nothing.
    if state == _FABRIC_COMPLETED and status and status != _NOT_SUPPORTED:
        return Sign(f"failed to join the NVLink fabric, with NVML's error {status}", 1)
    return None


def _unlicensed(card: Card) -> Sign | None:
    return Sign("is a vGPU without a licence") if card.now.is_unlicensed else None


def _power_brake(card: Card) -> Sign | None:
    reasons = card.now.clock_reasons or 0
    # A slowdown by the hardware that is not for heat is for power.
    if reasons & _POWER_BRAKE or (
        reasons & _HW_SLOWDOWN and not reasons & (_HW_THERMAL | _SW_THERMAL)
    ):
        return Sign(f"is slowed by its power brake{_at_clock(card.now)}")
    return None


def _too_hot(card: Card) -> Sign | None:
    now, reasons = card.now, card.now.clock_reasons or 0
    # The driver's gentler slowdown costs an idle card nothing.
    if not (reasons & _HW_THERMAL or (reasons & _SW_THERMAL and now.utilization != 0)):
        return None
    heat = "heat" if now.celsius is None else f"heat, at {now.celsius} C"
    return Sign(f"is slowed by {heat}{_at_clock(now)}", bool(reasons & _HW_THERMAL))


def _at_clock(now: Signals) -> str:
    return f", and runs at {now.mhz} of {now.max_mhz} MHz" if now.mhz and now.max_mhz else ""


def _pcie_narrow(card: Card) -> Sign | None:
    """Spares x4 and x8, which many slots are, unless the link was wider earlier in this boot."""
    width, most = card.now.pcie_width, card.now.pcie_max_width or 0
    if not width or card.now.pcie_max_generation == 1 or _SUPERCHIP.search(card.gpu.name):
        return None
    if width < min(most, _NARROWEST_SLOT) or width < card.before.best_pcie_width:
        return Sign(f"uses {width} of its {most or card.before.best_pcie_width} PCIe lanes", -width)
    return None


def _nvlink_down(card: Card) -> Sign | None:
    """Needs a sign that the ports are wired: they were up before, or all of a peer's are."""
    up, down = card.now.nvlinks_up, card.now.nvlinks_down
    if not down or card.gpu.mig or card.gpu.mig_enabled:
        return None
    whole = [gpu for gpu, its in card.peers if its.nvlinks_up > up and not its.nvlinks_down]
    # A PCIe card with no link at all may just lack the bridge that its neighbours have.
    if not up and "SXM" not in card.gpu.name:
        whole = [gpu for gpu in whole if gpu.switch_links]
    if whole or up < card.before.most_nvlinks:
        return Sign(f"has {down} of its {up + down} NVLinks down", down)
    return None


def _clock_stuck(card: Card) -> Sign | None:
    """Needs the driver to give no reason at all. A power cap or set clocks are reasons."""
    now = card.now
    if now.clock_reasons != 0 or not now.mhz or 2 * now.mhz >= (now.max_mhz or 0):
        return None
    return Sign(f"is busy at {now.mhz} of {now.max_mhz} MHz, and its driver gives no reason")


def _memory_unaccounted(card: Card) -> Sign | None:
    used, total = card.now.unlisted_bytes or 0, card.gpu.memory_bytes or 0
    if used <= max(_GIB, total // 20) or _SUPERCHIP.search(card.gpu.name):
        return None
    return Sign(f"has {used / _GIB:.1f} GiB of memory in use, and no process", used // _GIB)


def _degraded(
    cause: str, group: str, check: Callable[[Card], Sign | None], cure: str, load: bool = False
) -> Rule:
    return Rule(cause, group, check, cure, is_fault=False, needs_load=load)


# By names that are stored. The most specific come first, as a card's finding tells only of one.
RULES = {
    "memory-worn-out": Rule("remap-failed", "memory repairs", _memory_worn_out, RETURN),
    "sram-worn-out": Rule("ecc-uncorrectable", "ECC errors", _sram_worn_out, RETURN),
    "reboot-asked": Rule("reset-required", "recovery action", _reboot_asked, REBOOT),
    "ecc-errors": Rule(
        "ecc-uncorrectable", "ECC errors", _ecc_errors, f"{RESET} If it recurs, return the card."
    ),
    "repair-pending": Rule("reset-required", "memory repairs", _repair_pending, RESET),
    "reset-asked": Rule("reset-required", "recovery action", _reset_asked, RESET),
    "fabric": Rule("fabric-not-ready", "fabric state", _fabric, FABRIC, is_normal_at_boot=True),
    "licence": Rule(
        "unlicensed",
        "licence",
        _unlicensed,
        "Check nvidia-gridd, its token and its way to the licence server.",
        is_normal_at_boot=True,
    ),
    "power-brake": _degraded(
        "power-brake",
        "clocks",
        _power_brake,
        "Check the power supplies and the card's cables. If they are sound, cut the node's power.",
    ),
    "heat": _degraded(
        "thermal-slowdown", "clocks", _too_hot, "Check its cooling: fans, dust and the air intake."
    ),
    "pcie": _degraded(
        "pcie-narrow",
        "PCIe link",
        _pcie_narrow,
        "Drain the node and power it off, then reseat the card and any riser or cable.",
        load=True,
    ),
    "nvlink": _degraded(
        "nvlink-down",
        "NVLinks",
        _nvlink_down,
        f"{REBOOT} If the links stay down, reseat the card and its bridge or cable.",
    ),
    "clock": _degraded(
        "clock-stuck",
        "clocks",
        _clock_stuck,
        "Run `nvidia-smi -rgc -i {index}`, in case its clock was locked. If it stays slow, drain "
        "the node and cut its power.",
        load=True,
    ),
    "memory": _degraded(
        "memory-unaccounted",
        "memory",
        _memory_unaccounted,
        f"End the process that `fuser -v /dev/nvidia*` shows, or reset the GPU. {RESET}",
    ),
}
