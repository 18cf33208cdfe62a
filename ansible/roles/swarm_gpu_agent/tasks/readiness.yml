---
- name: Check that the agent is ready, with all its evidence
  ansible.builtin.script:
    cmd: >-
      readiness.py {{ swarm_gpu_agent_command }} {{ swarm_gpu_agent_timeout }}
      {{ swarm_gpu_agent_full_config.metrics.listen | quote }}
    executable: "{{ swarm_gpu_agent_python }}"
  changed_when: false
