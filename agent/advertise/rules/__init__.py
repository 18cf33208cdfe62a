"""Holds the decisions of `advertise` as pure functions, with no I/O and no clock."""
