---
argument_specs:
  main:
    short_description: Install or upgrade the agent, and verify the node
    options: &options
      swarm_gpu_agent_config:
        type: dict
        description: The agent's config file. It outranks what the role sets there.
      swarm_gpu_agent_host_config:
        type: dict
        description: One host's own settings, merged over C(swarm_gpu_agent_config) key by key.
      swarm_gpu_agent_owns_daemon_json:
        type: bool
        description: False if another tool writes the GPU list. The agent then only compares it.
      swarm_gpu_agent_metrics_address:
        type: str
        description: Where metrics are served. C(swarm) is the node's Swarm address.
      swarm_gpu_agent_metrics_port:
        type: int
        description: The port for metrics.
      swarm_gpu_agent_fix:
        type: bool
        description: Take the safe steps of C(doctor), while the node is drained.
      swarm_gpu_agent_cluster:
        type: bool
        description: Share a token, for users of the C(cluster) commands who are not on a manager.
      swarm_gpu_agent_allow_interruption:
        type: bool
        description: Restart dockerd even under GPU work or a plain container.
      swarm_gpu_agent_allow_daemon_reload:
        type: bool
        description: Reload systemd for changed units even if containers would lose their GPUs.
      swarm_gpu_agent_timeout:
        type: int
        description: Seconds to wait for a drain, for the agent, and for the manager's view.
      swarm_gpu_agent_manager:
        type: str
        description: The inventory host through which the node is drained and checked.
      swarm_gpu_agent_source:
        type: path
        description: A clone of the project, or a wheel of it, on the controller.
      swarm_gpu_agent_constraints:
        type: str
        description: A pip constraints file on the controller. Empty for none.
      swarm_gpu_agent_cache:
        type: path
        description: Where the controller keeps wheels.
      swarm_gpu_agent_python:
        type: path
        description: The node's Python, 3.10 or later.
  prepare:
    short_description: Check the node and gather its wheels, changing nothing on it
    options: *options
  summary:
    short_description: List what is left to do, check C(cluster status), and fail the unfit nodes
  remove:
    short_description: Remove the agent, leaving Docker and its containers working
