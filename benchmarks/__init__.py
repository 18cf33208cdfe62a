"""Benchmarks and the soak. docs/benchmarks.md and docs/soak.md give the methods."""
