---
- name: Note the failure
  ansible.builtin.set_fact:
    swarm_gpu_agent_failure:
      task: "{{ ansible_failed_task.name }}"
      result: "{{ ansible_failed_result.results | default([]) | select('failed') | first | default(ansible_failed_result) }}"

- name: Restore the earlier release and config
  when:
    - not ansible_check_mode
    - swarm_gpu_agent_node.command_target is truthy
    - swarm_gpu_agent_is_replaced
  block:
    - name: Restore the config
      ansible.builtin.command:
        argv:
          - mv
          - "{{ swarm_gpu_agent_config_write.backup_file }}"
          - "{{ swarm_gpu_agent_config_file }}"
      changed_when: true
      when: swarm_gpu_agent_config_write.backup_file is defined

    # Not deleted: an installed agent refuses to take a missing file for the defaults.
    - name: Empty a config where there was none
      ansible.builtin.copy:
        dest: "{{ swarm_gpu_agent_config_file }}"
        content: ""
        mode: "0600"
      when:
        - swarm_gpu_agent_config_write is changed
        - swarm_gpu_agent_config_write.backup_file is not defined

    - name: Switch back
      ansible.builtin.file:
        path: "{{ swarm_gpu_agent_command }}"
        src: "{{ swarm_gpu_agent_node.command_target }}"
        state: link
        force: true
        follow: false

    - name: See which options its `install` has
      ansible.builtin.command: "{{ swarm_gpu_agent_command }} install --help"
      register: swarm_gpu_agent_install_help
      changed_when: false
      failed_when: false

    - name: Start the earlier release
      ansible.builtin.command: >-
        {{ swarm_gpu_agent_command }} {{ swarm_gpu_agent_install_arguments }}
        {{ '--no-fix' if '--no-fix' in swarm_gpu_agent_install_help.stdout | default('') else '' }}
      register: swarm_gpu_agent_reinstall
      changed_when: true
      failed_when: false

- name: Put the node back in service, if it passes a trial as it is now
  ansible.builtin.include_tasks: trial.yml
  when:
    - not ansible_check_mode
    - swarm_gpu_agent_owed is truthy
    - swarm_gpu_agent_unfit is falsy or swarm_gpu_agent_reinstall is not skipped

- name: Look at the node again
  ansible.builtin.script:
    cmd: survey.py {{ swarm_gpu_agent_command }} {{ swarm_gpu_agent_home }}
    executable: "{{ swarm_gpu_agent_python }}"
  register: swarm_gpu_agent_resurvey
  check_mode: false
  changed_when: false

- name: Ask a manager for the node's availability
  ansible.builtin.command: docker node inspect {{ swarm_gpu_agent_node.id }}
  delegate_to: "{{ swarm_gpu_agent_manager }}"
  register: swarm_gpu_agent_view
  check_mode: false
  changed_when: false
  failed_when: false
