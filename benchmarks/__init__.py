"""Measures the agent's speed and memory. docs/benchmarks.md gives the method."""
