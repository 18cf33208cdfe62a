"""Checks stack files before they are deployed: `stack check`."""
