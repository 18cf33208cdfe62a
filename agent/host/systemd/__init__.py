"""Talks to systemd, and reads its unit files."""
