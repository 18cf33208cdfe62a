---
# meta/argument_specs.yml describes each of these.
swarm_gpu_agent_config: {}
swarm_gpu_agent_host_config: {}
swarm_gpu_agent_owns_daemon_json: true
swarm_gpu_agent_metrics_address: swarm
swarm_gpu_agent_metrics_port: 29835

swarm_gpu_agent_fix: false
swarm_gpu_agent_cluster: false
swarm_gpu_agent_allow_interruption: false
swarm_gpu_agent_allow_daemon_reload: false
swarm_gpu_agent_timeout: 120
swarm_gpu_agent_manager: >-
  {{ groups.swarm_managers | default([]) | reject('eq', inventory_hostname)
     | first | default(inventory_hostname) }}

swarm_gpu_agent_source: "{{ role_path }}/../../.."
swarm_gpu_agent_constraints: "{{ role_path }}/../../../constraints.txt"
swarm_gpu_agent_cache: ~/.cache/swarm-gpu-agent
swarm_gpu_agent_python: /usr/bin/python3
