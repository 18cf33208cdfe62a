"""Runs as the child process that calls NVML.

Start at main.py; nvidia/nvml.py is the parent. It imports next to nothing of the agent beyond this
folder, to stay small and quick to start.
"""

from agent.util.imports import defer

# pynvml imports `ctypes.util` and never uses it, and that would bring in a megabyte with these.
defer("shutil", "subprocess", "tempfile")
