---
# Nothing runs on the GPU, so this does no harm beside jobs, even with no GPU free.
- name: Start a container, and check the GPU that it gets
  ansible.builtin.command: "{{ swarm_gpu_agent_release_command }} doctor --try --json"
  register: swarm_gpu_agent_tried
  changed_when: false
  failed_when: false

- name: Put the node back in service
  when: swarm_gpu_agent_owed is truthy and swarm_gpu_agent_is_fit
  block:
    - name: Give the node its availability back
      ansible.builtin.command: >-
        docker node update --availability={{ swarm_gpu_agent_owed }} {{ swarm_gpu_agent_node.id }}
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
