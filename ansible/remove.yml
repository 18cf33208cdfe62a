---
- name: Remove the agent from one node, then from the others in batches
  hosts: gpu_nodes:swarm_managers
  gather_facts: false
  max_fail_percentage: 0
  serial:
    - 1
    - "{{ swarm_gpu_agent_batch | default('25%') }}"
  tasks:
    - name: Remove
      ansible.builtin.import_role:
        name: swarm_gpu_agent
        tasks_from: remove
