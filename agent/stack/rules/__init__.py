"""Holds the decisions of `stack` as pure functions, with no I/O and no clock."""
