"""The real loop and rules on a simulated node."""
