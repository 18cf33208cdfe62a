"""Holds the decisions of `respond` as pure functions, with no I/O and no clock."""
