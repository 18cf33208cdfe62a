"""Runs `demo`: the real daemon and rules on a simulated node, with no GPU or Docker.

Start with `story.py`, which has the steps. `node.py` and `kernel.py` simulate the interfaces of
`host/machine.py`. `past.py` fills the usage database with an earlier day, and `swarm.py` makes up
the swarm for the `cluster` screens. `team.py` and `week.py` make up a larger one for the board.
"""
