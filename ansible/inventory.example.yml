---
# Copy this to inventory.yml. docs/fleet.md describes the variables.

all:
  vars:
    # Take doctor's safe steps on each GPU node, while it is drained.
    swarm_gpu_agent_fix: true
    # Share a token and set up every manager, so that `swarm-gpu-agent cluster status` works.
    swarm_gpu_agent_cluster: true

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
      swarm_gpu_agent_host_config:
        gpus:
          exclude: [GPU-4e80d497-1c3a-4b7e-9f20-6d5a8c0b1e72]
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
