"""Describes the node: the `status` document, its screens, its socket, and the metrics."""
