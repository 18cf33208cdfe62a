---
- name: Ask a manager whether the swarm can spare this batch
  ansible.builtin.script:
    cmd: >-
      manager.py spare {{ swarm_gpu_agent_node.id }}
      {{ ansible_play_batch | map('extract', hostvars, ['swarm_gpu_agent_survey', 'stdout_lines'])
         | map('last') | map('from_json') | map(attribute='id') | join(' ') }}
    executable: python3
  delegate_to: "{{ swarm_gpu_agent_manager }}"
  register: swarm_gpu_agent_quorum
  changed_when: false

- name: Leave the node alone if it cannot
  ansible.builtin.set_fact:
    swarm_gpu_agent_pending: "{{ answer.obstacle }}"
    swarm_gpu_agent_availability: "{{ answer.availability }}"
  vars:
    answer: "{{ swarm_gpu_agent_quorum.stdout_lines | last | from_json }}"

# Before the node is touched: on Docker 20.10, any update of it can evict a GPU task.
- name: Look for work
  ansible.builtin.include_tasks: find_work.yml
  when:
    - swarm_gpu_agent_pending is falsy
    - not swarm_gpu_agent_allow_interruption | bool

- name: Drain the node and restart dockerd
  ansible.builtin.include_tasks: drain.yml
  when: swarm_gpu_agent_pending is falsy
