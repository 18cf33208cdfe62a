"""Shows and steers the whole swarm: the `cluster` commands, withholding, and waiting tasks."""
