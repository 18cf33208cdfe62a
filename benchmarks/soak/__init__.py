"""Churns tasks while it injects faults, and holds the agent's log against what it planted."""
