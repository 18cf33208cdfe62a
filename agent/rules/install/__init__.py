"""The agent's own place on a node."""
