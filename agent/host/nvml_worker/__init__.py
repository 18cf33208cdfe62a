"""Runs as the child process that calls NVML.

Start at main.py; nvidia/nvml.py is the parent. It imports nothing of the agent beyond this folder,
to stay small and quick to start.
"""
