"""The frozen records that every layer shares. `None` always means unknown, never "none"."""
