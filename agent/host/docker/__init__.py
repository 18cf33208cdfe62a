"""Talks to Docker: its API, and the dockerd program with its config."""
