"""Adapts the outside systems: Docker, NVIDIA, systemd, Linux, and the agent's own files.

Each file talks to one of them, returns records, and leaves decisions to the features. Start at
machine.py, which defines what the agent needs from a node, and kernel.py. Their implementations
are in docker/, nvidia/, linux/ and systemd/. store.py and state_files.py keep the agent's state,
watched_config.py follows its config, and gate.py handles the gate's files.
nvml_worker/ and cgroup_probe.py run as child processes. A running daemon loads them from disk,
even after an upgrade, so they may not move.
"""
