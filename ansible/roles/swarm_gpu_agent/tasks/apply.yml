---
# To tell a fault that this rollout brings from one that the node had.
- name: Try a container before the new release or config is in force
  ansible.builtin.command:
    argv:
      - "{{ swarm_gpu_agent_release_command }}"
      - --config={{ swarm_gpu_agent_config_write.backup_file | default(swarm_gpu_agent_config_file) }}
      - doctor
      - --try
      - --json
  register: swarm_gpu_agent_tried_before
  changed_when: false
  failed_when: false
  when:
    - swarm_gpu_agent_is_replaced
    - swarm_gpu_agent_node.advertises
    - not swarm_gpu_agent_only_manages

# The rollout takes doctor's steps and restarts dockerd itself, on a drained node.
- name: Set up the units, sync, and start the daemon
  ansible.builtin.command: >-
    {{ swarm_gpu_agent_command }} --config {{ swarm_gpu_agent_config_file }}
    {{ swarm_gpu_agent_install_arguments }}
    --no-fix
  register: swarm_gpu_agent_install
  changed_when: swarm_gpu_agent_install.rc == 0 and swarm_gpu_agent_sync.changes != []

# Before any restart, so that a bad release costs no drain.
- name: Check the agent
  ansible.builtin.import_tasks: readiness.yml

- name: Get the GPUs to Swarm's tasks
  ansible.builtin.include_tasks: finish.yml
  when: not swarm_gpu_agent_only_manages

- name: Delete older releases
  ansible.builtin.script:
    cmd: >-
      releases.py prune {{ swarm_gpu_agent_release }}
      {{ swarm_gpu_agent_node.command_target | quote }}
    executable: "{{ swarm_gpu_agent_python }}"
  register: swarm_gpu_agent_pruned
  changed_when: swarm_gpu_agent_pruned.rc == 0 and swarm_gpu_agent_pruned.stdout_lines | last | from_json != []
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
