---
- name: Ask the agent what a restart of dockerd would cost
  ansible.builtin.command: "{{ swarm_gpu_agent_command }} sync --dry-run --json"
  register: swarm_gpu_agent_cost
  changed_when: false

- name: Leave the node alone if that is too much
  ansible.builtin.set_fact:
    swarm_gpu_agent_pending: "{{ lookup('ansible.builtin.template', 'pending.j2') | trim }}"
  when: obstacles != []
  vars:
    # A drain moves the tasks. Doctor's other steps take no manager away.
    accepted: >-
      {{ ['tasks'] + ([] if swarm_gpu_agent_needs_restart else ['quorum'])
         + (['gpu-work', 'plain-containers', 'paused', 'unknown']
            if swarm_gpu_agent_allow_interruption | bool else []) }}
    obstacles: >-
      {{ (swarm_gpu_agent_cost.stdout | from_json).restart_obstacles
         | rejectattr('code', 'in', accepted) | list }}
