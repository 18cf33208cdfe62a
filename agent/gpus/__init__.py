"""Reasons about GPUs: their kinds, links and health, and what Swarm is offered. It does no I/O."""
