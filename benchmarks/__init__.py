"""Benchmarks and the soak test. docs/benchmarks.md gives the method."""
