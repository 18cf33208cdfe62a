"""Every decision, as pure functions of a snapshot, the config, history and the time."""
