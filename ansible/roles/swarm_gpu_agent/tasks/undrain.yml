---
- name: Give the node its availability back
  ansible.builtin.command: >-
    docker node update --availability={{ swarm_gpu_agent_availability }}
    {{ swarm_gpu_agent_node.id }}
  delegate_to: "{{ swarm_gpu_agent_manager }}"
  register: swarm_gpu_agent_undrained
  changed_when: true
  # The managers may be electing a leader.
  until: swarm_gpu_agent_undrained is succeeded
  retries: 10
  delay: 3

- name: Delete the record of the drain
  ansible.builtin.file:
    path: "{{ swarm_gpu_agent_drain_record }}"
    state: absent
