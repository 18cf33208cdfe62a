"""The first scene: one node with the gate off, and a fault in each thing that the agent uses."""
