---
swarm_gpu_agent_command: /usr/local/bin/swarm-gpu-agent
swarm_gpu_agent_home: /opt/swarm-gpu-agent
swarm_gpu_agent_config_file: /etc/swarm-gpu-agent/config.yaml
# Exists only while a rollout has the node drained, and holds the availability to give back.
swarm_gpu_agent_drain_record: "{{ swarm_gpu_agent_home }}/availability"

# A script's answer is the last line of its output, after anything that sudo had to say.
swarm_gpu_agent_node: "{{ swarm_gpu_agent_survey.stdout_lines | last | from_json }}"
swarm_gpu_agent_bundle: "{{ swarm_gpu_agent_gathered.stdout | from_json }}"
swarm_gpu_agent_sync: "{{ swarm_gpu_agent_install.stdout | from_json }}"

swarm_gpu_agent_release: "{{ swarm_gpu_agent_home }}/releases/{{ swarm_gpu_agent_bundle.release }}"
swarm_gpu_agent_release_command: "{{ swarm_gpu_agent_release }}/bin/swarm-gpu-agent"
swarm_gpu_agent_is_staged: "{{ swarm_gpu_agent_bundle.release in swarm_gpu_agent_node.releases }}"
swarm_gpu_agent_install_arguments: >-
  install --json
  {{ '--allow-daemon-reload' if swarm_gpu_agent_allow_daemon_reload | bool else '' }}

swarm_gpu_agent_metrics_host: >-
  {{ swarm_gpu_agent_node.address if swarm_gpu_agent_metrics_address == 'swarm'
     else swarm_gpu_agent_metrics_address }}
swarm_gpu_agent_base_config:
  advertise:
    write: "{{ swarm_gpu_agent_owns_daemon_json | bool }}"
  metrics:
    listen: "{{ swarm_gpu_agent_metrics_host }}:{{ swarm_gpu_agent_metrics_port }}"
swarm_gpu_agent_full_config: >-
  {{ swarm_gpu_agent_base_config | combine(swarm_gpu_agent_config, recursive=true) }}
