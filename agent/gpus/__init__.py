"""Reasons about GPUs: their kinds, links and health, and what Swarm is offered.

It does no I/O. Start with `devices.py`, which lists what can be handed out. Then read `wanted` in
`offer.py`, which builds dockerd's `node-generic-resources` with the help of `kinds.py`. `health.py`
tells which GPUs are out of service, and `health_findings.py` says why.
"""
