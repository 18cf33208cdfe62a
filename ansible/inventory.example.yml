---
# Copy this to inventory.yml. It needs only hosts; docs/fleet.md describes the variables.

# Every manager, with or without GPUs. Nodes are drained through these.
swarm_managers:
  hosts:
    manager-1.example.com:
    manager-2.example.com:
    gpu-3.example.com:

# The nodes with GPUs. The first worker is the canary.
gpu_nodes:
  hosts:
    gpu-1.example.com:
    gpu-2.example.com:
    gpu-3.example.com:
