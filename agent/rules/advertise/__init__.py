"""What the node offers to Swarm and to the gate, and the steps that bring that about."""
