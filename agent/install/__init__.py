"""Sets the agent up on a node, and removes it.

For `install`, open `install.py`, which reads the node, `rules/plan.py`, which makes the steps, and
`rules/units.py`, which fits the systemd units to the node. `rules/outcome.py` says when it may
restart dockerd, and whether the node is ready. `agent/cli/install.py` puts them together.
For `uninstall`, open `uninstall.py` and `rules/removal.py`.
Both change daemon.json and the gate with the rules and the executor of `agent.advertise`.
"""
