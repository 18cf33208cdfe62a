"""Interprets and judges the settings of dockerd and the NVIDIA toolkit, without any I/O.

Start with `options.py`, which merges dockerd's flags and file. `dockerd.py`, `runtime.py`,
`toolkit.py` and `cdi.py` each have a `faults` function, on which `doctor` builds. `blockers.py`
knows what stops dockerd from starting, and `pending.py` what awaits its restart.
"""
