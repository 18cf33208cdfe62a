---
- name: Prepare, unless the playbook has
  ansible.builtin.include_tasks: prepare.yml
  when: swarm_gpu_agent_gathered is not defined

- name: Start with nothing left to do
  ansible.builtin.set_fact:
    swarm_gpu_agent_pending: ""
    swarm_gpu_agent_doctor: []

- name: Bring the node up to date
  become: true
  block:
    - name: End a drain that an interrupted rollout left
      ansible.builtin.include_tasks: undrain.yml
      vars:
        swarm_gpu_agent_availability: "{{ swarm_gpu_agent_node.owed_availability }}"
      when: swarm_gpu_agent_node.owed_availability is truthy

    - name: Install
      ansible.builtin.import_tasks: install.yml

    - name: Show what the agent would do
      ansible.builtin.include_tasks: preview.yml
      when: ansible_check_mode

    - name: Apply and verify
      ansible.builtin.import_tasks: apply.yml
      when: not ansible_check_mode
  rescue:
    - name: Go back
      ansible.builtin.include_tasks: go_back.yml

# Only now, so that every other node of the batch has been given its availability back.
- name: Stop at a node that failed
  ansible.builtin.fail:
    msg: "{{ lookup('ansible.builtin.template', 'failure.j2') }}"
  when: swarm_gpu_agent_failure is defined

- name: Stop if a node was lost
  ansible.builtin.fail:
    msg: >-
      {{ ansible_play_hosts_all | difference(ansible_play_hosts) | join(', ') }} dropped out and
      may be drained, so the rollout stops here. The next one restores its availability.
  when: ansible_play_hosts_all | difference(ansible_play_hosts) | length > 0
