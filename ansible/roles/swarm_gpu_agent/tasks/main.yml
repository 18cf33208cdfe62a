---
- name: Prepare, unless the playbook has
  ansible.builtin.include_tasks: prepare.yml
  when: swarm_gpu_agent_gathered is not defined

- name: Start with nothing left to do
  ansible.builtin.set_fact:
    swarm_gpu_agent_pending: ""
    swarm_gpu_agent_unfit: ""
    swarm_gpu_agent_doctor: []
    swarm_gpu_agent_was_drained: false
    # An earlier rollout may have kept the node out of service, unless someone has put it back.
    swarm_gpu_agent_owed: >-
      {{ swarm_gpu_agent_node.owed_availability if swarm_gpu_agent_known.stdout != 'active' else '' }}

- name: Bring the node up to date
  become: true
  block:
    - name: Forget a drain that someone has ended
      ansible.builtin.file:
        path: "{{ swarm_gpu_agent_drain_record }}"
        state: absent
      when: swarm_gpu_agent_node.owed_availability is truthy and swarm_gpu_agent_owed is falsy

    - name: Install
      ansible.builtin.import_tasks: install.yml

    - name: Show what the agent would do, or apply and verify
      ansible.builtin.include_tasks: "{{ 'preview.yml' if ansible_check_mode else 'apply.yml' }}"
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
      may be drained, so the rollout stops here. The next one puts it back in service.
  when: ansible_play_hosts_all | difference(ansible_play_hosts) | length > 0
