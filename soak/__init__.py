"""Churns tasks while it injects faults, and holds the agent against what really happened."""
