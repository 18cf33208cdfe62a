"""Reads and judges the settings of dockerd and the NVIDIA toolkit. Nothing here does I/O."""
