"""Holds the decisions of `alerts` as pure functions, with no I/O and no clock."""
