"""Queues GPU jobs: `cluster run`, `jobs`, `logs`, `wait` and `cancel`.

A job is a Swarm service that runs once. All that we know of it is in its label. Start at:
- What a job is: `records.py`, `label.py`, and `spec.py`, which creates and edits the service.
- Who goes next, and where: `rules/line.py`, over `rules/pools.py`.
- What becomes of a job that was let go: `rules/progress.py`.
- The leader's part, which acts on those two: `dispatcher.py`.
- When the gate may start a job's task: `rules/clearance.py` and `clearance.py`.
- The commands: `submit.py`, `follow.py`, `output.py`, `document.py` and `screen.py`.
"""
