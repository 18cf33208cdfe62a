"""Holds the decisions of `doctor` as pure functions, with no I/O and no clock."""
