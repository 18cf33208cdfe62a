"""Accounts for GPU time: the meter, its database, `usage` and `history`."""
