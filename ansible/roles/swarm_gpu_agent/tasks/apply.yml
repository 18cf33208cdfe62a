---
- name: Set up the units, sync, and start the daemon
  ansible.builtin.command: >-
    {{ swarm_gpu_agent_command }} --config {{ swarm_gpu_agent_config_file }}
    {{ swarm_gpu_agent_install_arguments }}
  register: swarm_gpu_agent_install
  changed_when: swarm_gpu_agent_install.rc == 0 and swarm_gpu_agent_sync.changes != []

# Before any restart, so that a bad release costs no drain.
- name: Check the agent
  ansible.builtin.import_tasks: readiness.yml

- name: Leave the node alone if its daemon.json is another tool's to correct
  ansible.builtin.set_fact:
    swarm_gpu_agent_pending: The owner of daemon.json has yet to apply `swarm-gpu-agent sync --print`.
  when: swarm_gpu_agent_sync.left_to_owner is truthy

- name: Restart dockerd, if that does no harm
  ansible.builtin.include_tasks: restart.yml
  when:
    - swarm_gpu_agent_sync.restart_pending
    - swarm_gpu_agent_pending is falsy

- name: Check that the manager sees the node's GPUs
  ansible.builtin.script:
    cmd: >-
      manager.py await {{ swarm_gpu_agent_node.id }} {{ swarm_gpu_agent_timeout }}
      {{ swarm_gpu_agent_sync.resources | map('quote') | join(' ') }}
    executable: python3
  delegate_to: "{{ swarm_gpu_agent_manager }}"
  changed_when: false
  when: swarm_gpu_agent_pending is falsy

- name: Delete older releases
  ansible.builtin.script:
    cmd: >-
      releases.py prune {{ swarm_gpu_agent_release }}
      {{ swarm_gpu_agent_node.command_target | quote }}
    executable: "{{ swarm_gpu_agent_python }}"
  register: swarm_gpu_agent_pruned
  changed_when: "'deleted' in swarm_gpu_agent_pruned.stdout"
  when:
    - swarm_gpu_agent_switch is changed
    - swarm_gpu_agent_node.releases != []

- name: Tidy the backups of the config
  when: swarm_gpu_agent_config_write.backup_file is defined
  block:
    - name: Find those that no person wrote
      ansible.builtin.find:
        paths: "{{ swarm_gpu_agent_config_file | dirname }}"
        patterns: "{{ swarm_gpu_agent_config_file | basename }}.*~"
        contains: "# Written by Ansible"
      register: swarm_gpu_agent_backups

    - name: Delete them
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ swarm_gpu_agent_backups.files | map(attribute='path') | list }}"
