"""Holds the decisions of `install` as pure functions, with no I/O and no clock."""
