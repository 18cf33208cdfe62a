"""Finds and repairs faults in the node's set-up: `doctor`."""
