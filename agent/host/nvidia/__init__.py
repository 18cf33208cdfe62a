"""Talks to NVML, and reads the NVIDIA Container Toolkit's files."""
