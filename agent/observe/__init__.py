"""Fills a snapshot, for the daemon and for commands alike. It changes nothing."""
