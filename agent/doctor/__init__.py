"""Finds and repairs faults in the node's set-up.

For `doctor`, open `rules/examine.py`, which finds the faults, and `rules/order.py`, which orders
their fixes. `screen.py` and `document.py` show the result.
For `doctor --fix`, open `repair.py` and `rules/repair.py`.
For `doctor --try`, open `trial.py`, which runs containers, and `rules/trial.py`, which judges them.
Each has a `trial_cuda.py` beside it, for the start of CUDA in the container.
For the daemon's own checks of the set-up, open `monitor.py`.
"""
