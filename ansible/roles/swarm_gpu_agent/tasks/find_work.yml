---
- name: Look for work that a restart would end
  ansible.builtin.script:
    cmd: restart.py obstacle {{ swarm_gpu_agent_command }}
    executable: "{{ swarm_gpu_agent_python }}"
  register: swarm_gpu_agent_work
  changed_when: false

- name: Leave the node alone if there is any
  ansible.builtin.set_fact:
    swarm_gpu_agent_pending: "{{ (swarm_gpu_agent_work.stdout_lines | last | from_json).obstacle }}"
