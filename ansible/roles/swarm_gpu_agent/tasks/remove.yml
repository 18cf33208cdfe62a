---
- name: See whether the agent is there
  ansible.builtin.stat:
    path: "{{ swarm_gpu_agent_command }}"
    get_checksum: false
    get_mime: false
    get_attributes: false
  register: swarm_gpu_agent_present

- name: Remove the agent
  become: true
  when: swarm_gpu_agent_present.stat.exists
  block:
    - name: Remove the units, and take the gate out of the way
      ansible.builtin.command: >-
        {{ swarm_gpu_agent_command }} uninstall {{ '--dry-run' if ansible_check_mode else '' }}
      register: swarm_gpu_agent_uninstall
      check_mode: false
      changed_when: true

    - name: Show what it said
      ansible.builtin.debug:
        var: swarm_gpu_agent_uninstall.stdout_lines

    - name: Delete the command and every release
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      diff: false
      loop:
        - "{{ swarm_gpu_agent_command }}"
        - "{{ swarm_gpu_agent_home }}"
