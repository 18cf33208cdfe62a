---
swarm_gpu_agent_command: /usr/local/bin/swarm-gpu-agent
swarm_gpu_agent_home: /opt/swarm-gpu-agent
swarm_gpu_agent_config_file: /etc/swarm-gpu-agent/config.yaml
# Exists while a rollout keeps the node out of service, and holds the availability to give back.
swarm_gpu_agent_drain_record: "{{ swarm_gpu_agent_home }}/availability"

# A playbook of one's own need not have the group gpu_nodes.
swarm_gpu_agent_only_manages: >-
  {{ 'swarm_managers' in group_names and 'gpu_nodes' in groups and 'gpu_nodes' not in group_names }}

# A script's answer is the last line of its output, after anything that sudo had to say.
swarm_gpu_agent_node: "{{ swarm_gpu_agent_survey.stdout_lines | last | from_json }}"
swarm_gpu_agent_bundle: "{{ swarm_gpu_agent_gathered.stdout | from_json }}"
swarm_gpu_agent_sync: "{{ swarm_gpu_agent_install.stdout | from_json }}"

swarm_gpu_agent_release: "{{ swarm_gpu_agent_home }}/releases/{{ swarm_gpu_agent_bundle.release }}"
swarm_gpu_agent_release_command: "{{ swarm_gpu_agent_release }}/bin/swarm-gpu-agent"
swarm_gpu_agent_is_staged: "{{ swarm_gpu_agent_bundle.release in swarm_gpu_agent_node.releases }}"
swarm_gpu_agent_is_replaced: >-
  {{ swarm_gpu_agent_config_write | default({}) is changed
     or swarm_gpu_agent_switch | default({}) is changed }}
swarm_gpu_agent_install_arguments: >-
  install --json
  {{ '--allow-daemon-reload' if swarm_gpu_agent_allow_daemon_reload | bool else '' }}

# The steps that `doctor --fix` would take now.
swarm_gpu_agent_fixes: >-
  {{ (swarm_gpu_agent_examined.stdout | from_json).steps | selectattr('automatic') | list
     if swarm_gpu_agent_fix | bool else [] }}
swarm_gpu_agent_needs_restart: >-
  {{ swarm_gpu_agent_sync.restart_pending
     or swarm_gpu_agent_fixes | selectattr('needs_restart') | list != [] }}

# A doctor that crashes has shown nothing.
swarm_gpu_agent_no_diagnosis: '{"trial": "unknown", "findings": []}'
swarm_gpu_agent_diagnosis: >-
  {{ swarm_gpu_agent_tried.stdout | default(swarm_gpu_agent_no_diagnosis, true) | from_json }}
swarm_gpu_agent_earlier_diagnosis: >-
  {{ swarm_gpu_agent_tried_before.stdout | default(swarm_gpu_agent_no_diagnosis, true) | from_json }}
swarm_gpu_agent_is_fit: "{{ swarm_gpu_agent_diagnosis.trial in ['passed', 'nothing-to-try'] }}"

swarm_gpu_agent_metrics_host: >-
  {{ swarm_gpu_agent_node.address if swarm_gpu_agent_metrics_address == 'swarm'
     else swarm_gpu_agent_metrics_address }}
swarm_gpu_agent_base_config:
  advertise:
    write: "{{ swarm_gpu_agent_owns_daemon_json | bool and not swarm_gpu_agent_only_manages }}"
  metrics:
    listen: "{{ swarm_gpu_agent_metrics_host }}:{{ swarm_gpu_agent_metrics_port }}"
swarm_gpu_agent_cluster_config: >-
  {{ {'cluster': {'token_file': '/etc/swarm-gpu-agent/token', 'port': swarm_gpu_agent_metrics_port | int}} }}
swarm_gpu_agent_full_config: >-
  {{ swarm_gpu_agent_base_config | combine(
       swarm_gpu_agent_cluster_config if swarm_gpu_agent_cluster | bool else {},
       swarm_gpu_agent_config,
       swarm_gpu_agent_host_config | default({}, true),
       recursive=true) }}
swarm_gpu_agent_token_file: >-
  {{ swarm_gpu_agent_full_config.cluster.token_file | default('', true)
     if swarm_gpu_agent_cluster | bool else '' }}
