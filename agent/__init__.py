"""Makes sure that every container gets the GPUs it was promised, and no others.

`cli/main.py` is the entry point, and `daemon/main.py` starts the daemon. docs/architecture.md maps
the folders, and each folder's `__init__.py` says where to start in it.
"""
