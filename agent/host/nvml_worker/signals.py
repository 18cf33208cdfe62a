"""Reads a card's health signals, whose names are those of `Signals` in agent/model/health.py."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml

from agent.host.nvml_worker.calls import NOT_OFFERED, Record

# As numbers, since older bindings lack some of the names.
_SINGLE_BIT_PAGES, _DOUBLE_BIT_PAGES, _LINK_STATE, _RECOVERY_ACTION = 29, 30, 165, 230
_UNCORRECTED, _VOLATILE = 1, 0
_ASLEEP = 2
_VGPU = 2
_JOINING = (1, 2)  # the fabric states "not started" and "in progress"
_SRAM_STATUS_V1 = 0x1000068
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_NO_SIGNAL = (
    *NOT_OFFERED,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,  # a port or field that this card lacks
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)


def read(handle: Any, *, is_vacant: bool) -> Record:
    """Returns the card's signals, and names the groups of them that it failed to give."""
    signals: Record = {"unanswered": []}
    groups = _GROUPS | ({"memory": _memory} if is_vacant else {})
    for name, group in groups.items():
        try:
            signals |= group(handle)
        except pynvml.NVMLError as error:
            signals["unanswered"].append(name)
            if error.value == pynvml.NVML_ERROR_RESET_REQUIRED:
                signals["wants_reset"] = True
    return signals


def _ask(call: str, *arguments: Any) -> Any:
    """Returns the answer of nvmlDeviceGet<call>, or None if card, driver or binding lacks it."""
    query = getattr(pynvml, f"nvmlDeviceGet{call}", None)
    try:
        return query(*arguments) if query else None
    except pynvml.NVMLError as error:
        if error.value in _NO_SIGNAL:
            return None
        raise


def _field(handle: Any, field: int, scope: int = 0) -> int | None:
    values = _ask("FieldValues", handle, [(field, scope)])
    # A field carries its own error, beside a value that looks like a sound 0.
    if values is None or values[0].nvmlReturn in _NO_SIGNAL:
        return None
    if values[0].nvmlReturn:
        raise pynvml.NVMLError(values[0].nvmlReturn)
    members = dict(enumerate(_VALUE_MEMBERS))
    value = getattr(values[0].value, members.get(values[0].valueType, ""), None)
    return None if value is None else int(value)


def _recovery(handle: Any) -> Record:
    return {"recovery_action": _field(handle, _RECOVERY_ACTION)}


def _repairs(handle: Any) -> Record:
    if (rows := _ask("RemappedRows", handle)) is not None:
        correctable, uncorrectable, pending, failed = rows
        return {
            "remapped_rows": (correctable, uncorrectable, bool(pending), bool(failed)),
            "is_unrepairable": bool(_ask("UnrepairableMemoryFlag_v1", handle)),
        }
    if (pending := _ask("RetiredPagesPendingStatus", handle)) is not None:
        counts = _field(handle, _SINGLE_BIT_PAGES), _field(handle, _DOUBLE_BIT_PAGES)
        return {"retired_pages": (*counts, bool(pending))}
    return {}


def _ecc(handle: Any) -> Record:
    errors = _ask("TotalEccErrors", handle, _UNCORRECTED, _VOLATILE)
    if errors is None or not hasattr(pynvml, "c_nvmlEccSramErrorStatus_v1_t"):
        return {"ecc_errors": errors}
    sram = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    sram.version = _SRAM_STATUS_V1
    _ask("SramEccErrorStatus", handle, ctypes.byref(sram))
    return {"ecc_errors": errors, "is_sram_worn": bool(sram.bThresholdExceeded)}


class _FabricInfo(ctypes.Structure):
    """Has NVML's layout. Bindings 12.550 give the first field 80 bytes, and so misread the rest."""

    _fields_ = (
        ("cluster", ctypes.c_uint8 * 16),
        ("status", ctypes.c_uint),
        ("clique", ctypes.c_uint),
        ("state", ctypes.c_uint8),
    )


def _fabric(handle: Any) -> Record:
    info = _FabricInfo()  # its state stays 0, "not supported", if the call is not offered
    _ask("GpuFabricInfo", handle, ctypes.byref(info))
    # Without persistence mode, this very reading may have woken the card, which then joins anew.
    if info.state in _JOINING and _ask("PersistenceMode", handle) == 0:
        return {}
    return {"fabric_state": info.state, "fabric_status": info.status}


def _license(handle: Any) -> Record:
    if _ask("VirtualizationMode", handle) != _VGPU:
        return {}
    grid = _ask("GridLicensableFeatures", handle)
    if grid is None or not grid.isGridLicenseSupported:
        return {}
    features = grid.gridLicensableFeatures[: grid.licensableFeaturesCount]
    states = [feature.featureState for feature in features if feature.featureEnabled]
    return {"is_unlicensed": bool(states) and not any(states)}


def _clocks(handle: Any) -> Record:
    reasons = _ask("CurrentClocksEventReasons", handle)
    if reasons is None:
        reasons = _ask("CurrentClocksThrottleReasons", handle)  # its name before R535
    return {
        "clock_reasons": reasons,
        "mhz": _ask("ClockInfo", handle, pynvml.NVML_CLOCK_SM),
        "max_mhz": _ask("MaxClockInfo", handle, pynvml.NVML_CLOCK_SM),
    }


def _temperature(handle: Any) -> Record:
    return {"celsius": _ask("Temperature", handle, pynvml.NVML_TEMPERATURE_GPU)}


def _power(handle: Any) -> Record:
    milliwatts = _ask("PowerUsage", handle)
    return {"watts": None if milliwatts is None else round(milliwatts / 1000)}


def _pcie(handle: Any) -> Record:
    return {
        "pcie_width": _ask("CurrPcieLinkWidth", handle),
        "pcie_max_width": _ask("MaxPcieLinkWidth", handle),
        "pcie_max_generation": _ask("MaxPcieLinkGeneration", handle),
    }


def _nvlinks(handle: Any) -> Record:
    states = []
    for port in range(pynvml.NVML_NVLINK_MAX_LINKS):
        is_up = _ask("NvLinkState", handle, port)
        if is_up is None:
            break
        states.append(bool(is_up) or _field(handle, _LINK_STATE, port) == _ASLEEP)
    return {"nvlinks_up": states.count(True), "nvlinks_down": states.count(False)}


def _memory(handle: Any) -> Record:
    # The first version of this call would count the driver's own reserve.
    memory = _ask("MemoryInfo", handle, pynvml.nvmlMemory_v2)
    return {"unlisted_bytes": None if memory is None else memory.used}


def _compute_mode(handle: Any) -> Record:
    return {"compute_mode": _ask("ComputeMode", handle)}


_GROUPS: dict[str, Callable[[Any], Record]] = {
    "recovery action": _recovery,
    "memory repairs": _repairs,
    "ECC errors": _ecc,
    "fabric state": _fabric,
    "licence": _license,
    "clocks": _clocks,
    "temperature": _temperature,
    "power": _power,
    "PCIe link": _pcie,
    "NVLinks": _nvlinks,
    "compute mode": _compute_mode,
}
