"""Sets the agent up on a node, and removes it: `install` and `uninstall`."""
