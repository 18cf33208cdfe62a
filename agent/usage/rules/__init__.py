"""Holds the decisions of `usage` as pure functions, with no I/O and no clock."""
