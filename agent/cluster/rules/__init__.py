"""Holds the decisions of `cluster` as pure functions, with no I/O and no clock."""
