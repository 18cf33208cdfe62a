"""Announces findings to webhooks and Alertmanager."""
