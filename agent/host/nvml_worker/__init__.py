"""The child process that calls NVML.

It imports nothing of the agent beyond this folder, to stay small and quick to start.
"""
