"""Describes what is known of a GPU's health. These records are stored, so they may only grow."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Repairs:
    """Counts the rows or pages of memory that were found bad, by the kind of their errors."""

    correctable: int | None = None
    uncorrectable: int | None = None
    pending: bool = False  # one stays in use until the next reset
    failed: bool = False  # one could not be replaced


@dataclass(frozen=True)
class Signals:
    """Holds one reading of a card's health. None is no signal."""

    recovery_action: int | None = None
    remapped_rows: Repairs | None = None
    retired_pages: Repairs | None = None
    is_unrepairable: bool | None = None
    ecc_errors: int | None = None  # uncorrectable ones, since the driver was loaded
    is_sram_worn: bool | None = None
    fabric_state: int | None = None
    fabric_status: int | None = None
    is_unlicensed: bool | None = None
    clock_reasons: int | None = None
    mhz: int | None = None
    max_mhz: int | None = None
    celsius: int | None = None
    watts: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    pcie_max_generation: int | None = None
    nvlinks_up: int = 0
    nvlinks_down: int = 0
    unlisted_bytes: int | None = None  # memory in use while no process is listed
    utilization: int | None = None
    compute_mode: int | None = None
    wants_reset: bool = False  # a call failed with NVML's ResetRequired
    unanswered: tuple[str, ...] = ()  # the groups of signals whose calls failed


@dataclass(frozen=True)
class Symptom:
    """Describes one thing that is wrong with a card."""

    name: str  # of the rule that saw it
    text: str  # the reading, in words that follow the GPU's name
    level: int = 0  # higher is worse
    readings: int = 1  # in a row; the count stops once it has lasted
    is_settling: bool = False  # it is normal this soon after a boot


@dataclass(frozen=True)
class CardHealth:
    """Holds what the readings of this boot have shown of one card."""

    symptoms: tuple[Symptom, ...] = ()
    best_pcie_width: int = 0
    most_nvlinks: int = 0


@dataclass(frozen=True)
class CudaOutcome:
    """Describes how a CUDA test ended."""

    # "ok"; a step of host/cuda_probe.py; "timeout"; "crash"; or "module", if nvidia-uvm is missing
    step: str
    code: int = 0  # CUDA's error
    is_settling: bool = False  # it is normal this soon after a boot


@dataclass(frozen=True)
class Health:
    """Stores the node's health, so that the daemon's counts and tests reach other processes."""

    cards: dict[str, CardHealth] = field(default_factory=dict)  # by the card's UUID
    cuda: dict[str, CudaOutcome] = field(default_factory=dict)  # by that of a GPU or MIG instance


@dataclass(frozen=True)
class Overruled:
    """Stores the symptoms that `reset faults` has set aside, and how bad each was then."""

    levels: dict[str, dict[str, int]] = field(default_factory=dict)  # by card, then by name
