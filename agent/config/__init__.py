"""Defines and reads the config file."""
