---
- name: Check every node and gather its wheels, before any is changed
  hosts: gpu_nodes:swarm_managers
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Prepare
      ansible.builtin.import_role:
        name: swarm_gpu_agent
        tasks_from: prepare

- name: Roll out to one worker, then to the others in batches
  hosts: gpu_nodes:!swarm_managers
  gather_facts: false
  max_fail_percentage: 0
  serial:
    - 1
    - "{{ swarm_gpu_agent_batch | default('25%') }}"
  vars:
    swarm_gpu_agent_summary_follows: true
  roles:
    - swarm_gpu_agent

- name: Roll out to the managers with GPUs, one at a time
  hosts: gpu_nodes:&swarm_managers
  gather_facts: false
  max_fail_percentage: 0
  serial: 1
  vars:
    swarm_gpu_agent_summary_follows: true
  roles:
    - swarm_gpu_agent

- name: Roll out to the other managers, whose dockerd is left alone
  hosts: swarm_managers:!gpu_nodes
  gather_facts: false
  max_fail_percentage: 0
  roles:
    - swarm_gpu_agent

- name: Say what is left to do
  hosts: gpu_nodes:swarm_managers
  gather_facts: false
  tasks:
    - name: Summarise
      ansible.builtin.import_role:
        name: swarm_gpu_agent
        tasks_from: summary
