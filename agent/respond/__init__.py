"""Replaces drifting tasks, and pauses the agent: `respond`, `pause` and `reset`."""
