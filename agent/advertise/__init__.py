"""Tells Swarm of the node's GPUs: `sync`, the gate's set-up and inventory, and cordons."""
