---
# Only an agent that is there already can say this, and only for a config that it understands.
- name: Rehearse with the new config
  ansible.builtin.command:
    cmd: "{{ swarm_gpu_agent_release_command }} --config /dev/stdin {{ item }} --dry-run"
    # Ansible logs this on the node, and receivers hold secrets.
    stdin: "{{ swarm_gpu_agent_full_config | combine({'alerts': none}) | to_json }}"
  loop: "{{ ['sync'] + (['doctor --fix'] if swarm_gpu_agent_fix | bool else []) }}"
  register: swarm_gpu_agent_rehearsal
  check_mode: false
  changed_when: false
  # Doctor exits 3 if it cannot tell everything, which it then says.
  failed_when: swarm_gpu_agent_rehearsal.rc not in ([0, 1] if item == 'sync' else [0, 1, 3])
  when: swarm_gpu_agent_is_staged and not swarm_gpu_agent_only_manages

- name: Show the rehearsal
  ansible.builtin.debug:
    msg: "{{ (results | map(attribute='stdout_lines') | list + results | map(attribute='stderr_lines') | list) | flatten }}"
  vars:
    results: "{{ swarm_gpu_agent_rehearsal.results }}"
  when: swarm_gpu_agent_rehearsal is not skipped
