"""Decides which container may hold which GPU. It is pure, and uses only the standard library.

Start with `allocate.py`, which turns a request (`request.py`) into a claim. `pool.py` says which
GPUs can be had, and `placement.py` which belong together. `formats.py` defines the files that the
gate and the agent share, and `assignment.py` parses Swarm's names for GPUs.
"""
