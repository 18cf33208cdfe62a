"""Holds the pure rules of the queue."""
