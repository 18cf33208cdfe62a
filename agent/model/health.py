"""Describes what is known of a GPU's health."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CudaOutcome:
    """Describes how a CUDA test ended."""

    # "ok"; a step of host/cuda_probe.py; "timeout"; "crash"; or "module", if nvidia-uvm is missing
    step: str
    code: int = 0  # CUDA's error
