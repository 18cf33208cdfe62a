---
# Copy this to inventory.yml. docs/fleet.md describes the variables.

# Every manager, with or without GPUs. Nodes are drained through these.
swarm_managers:
  hosts:
    manager-1.example.com:
    manager-2.example.com:
    gpu-3.example.com:

# The nodes that get the agent. The first worker is the canary.
gpu_nodes:
  hosts:
    gpu-1.example.com:
    gpu-2.example.com:
      swarm_gpu_agent_owns_daemon_json: false
    gpu-3.example.com:
      swarm_gpu_agent_metrics_address: 0.0.0.0
  vars:
    swarm_gpu_agent_config:
      gate:
        enabled: true
      alerts:
        alertmanagers:
          - url: http://alertmanager.example.com:9093
