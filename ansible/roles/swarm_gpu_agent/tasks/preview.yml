---
# Only an agent that is there already can say this, and only for a config that it understands.
- name: Rehearse a sync with the new config
  ansible.builtin.command:
    cmd: "{{ swarm_gpu_agent_release_command }} --config /dev/stdin sync --dry-run"
    # Ansible logs this on the node, and receivers hold secrets.
    stdin: "{{ swarm_gpu_agent_full_config | combine({'alerts': none}) | to_json }}"
  register: swarm_gpu_agent_rehearsal
  check_mode: false
  changed_when: false
  failed_when: swarm_gpu_agent_rehearsal.rc not in [0, 1]
  when: swarm_gpu_agent_is_staged

- name: Show the rehearsal
  ansible.builtin.debug:
    msg: "{{ swarm_gpu_agent_rehearsal.stdout_lines + swarm_gpu_agent_rehearsal.stderr_lines }}"
  when: swarm_gpu_agent_is_staged
