"""Turns a snapshot into findings, without any I/O.

Start with `assess.py`, which runs every rule. `answers.py` works out which GPUs each container was
assigned, can reach and uses, `drift.py` reports where those disagree, and `causes.py` and
`advice.py` say why and what to do. `open_findings.py` follows findings from scan to scan.
"""
