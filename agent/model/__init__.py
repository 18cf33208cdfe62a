"""Defines the frozen records that the features share.

Start with `snapshot.py`, which is what a scan sees, then `assessment.py`, which is what the rules
make of it. `findings.py` lists the finding codes, and `plan.py` the steps that change a node. The
records in `stored.py` are kept on disk, so they may only grow. In an observed value, `None` means
unknown, never "none", unless the field's comment says otherwise.
"""
