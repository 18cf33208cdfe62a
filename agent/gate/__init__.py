"""Implements the gate, the OCI runtime that chooses each container's GPUs.

dockerd runs the wrapper script made from `stub.sh`, which calls `main.py` only to create a
container that mentions a GPU. Start there, then read `admission.py`, and `waiting.py` for a task
that must wait. `agent.allocation` makes the choice itself. Python starts once for each GPU
container, so the gate imports as little as it can, and nothing from outside the standard library.
`fallback.sh` serves plain tasks while Python is broken.
"""

REFUSED = 3  # the exit code that tells the wrapper script that the reason is already in the log
