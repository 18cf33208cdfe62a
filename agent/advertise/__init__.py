"""Tells Swarm of the node's GPUs, through dockerd's daemon.json, and sets up the gate.

For `sync`, open `sync.py`: `facts.py` reads the node, `rules/target.py` says what daemon.json
should hold, `rules/plan.py` makes the steps, and `executor.py` carries them out.
For the daemon's own sync, open `advertiser.py` and `rules/unattended.py`.
For the gate's inventory, open `inventory_writer.py` and `rules/inventory.py`.
For `cordon` and `uncordon`, open `cordon.py` and `rules/cordoning.py`.
"""
