"""Turns a snapshot into findings. Nothing here does I/O."""
