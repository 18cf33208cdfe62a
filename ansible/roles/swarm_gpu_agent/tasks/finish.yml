---
- name: Leave the node alone if its daemon.json is another tool's to correct
  ansible.builtin.set_fact:
    swarm_gpu_agent_pending: The owner of daemon.json has yet to apply `swarm-gpu-agent sync --print`.
  when: swarm_gpu_agent_sync.left_to_owner is truthy

- name: Ask doctor for its steps
  ansible.builtin.command: "{{ swarm_gpu_agent_command }} doctor --json"
  register: swarm_gpu_agent_examined
  changed_when: false
  failed_when: swarm_gpu_agent_examined.stdout is falsy
  when: swarm_gpu_agent_fix | bool

- name: Drain the node for what is left to do, if that does no harm
  ansible.builtin.include_tasks: drain.yml
  when:
    - swarm_gpu_agent_pending is falsy
    - >-
      swarm_gpu_agent_sync.restart_pending or swarm_gpu_agent_fixes != []
      or (swarm_gpu_agent_fix | bool and swarm_gpu_agent_sync.reload_pending)

- name: Check that the manager sees the node's GPUs
  ansible.builtin.script:
    cmd: >-
      manager.py offers {{ swarm_gpu_agent_timeout }} {{ swarm_gpu_agent_node.id }}
      {{ swarm_gpu_agent_sync.resources | map('quote') | join(' ') }}
    executable: python3
  delegate_to: "{{ swarm_gpu_agent_manager }}"
  changed_when: false
  when: swarm_gpu_agent_pending is falsy

- name: Try the node, and put it back in service if it passes
  ansible.builtin.import_tasks: trial.yml

- name: Note what doctor finds
  ansible.builtin.set_fact:
    swarm_gpu_agent_doctor: "{{ swarm_gpu_agent_diagnosis.findings | map(attribute='code') | list }}"
    swarm_gpu_agent_unfit: >-
      {{ '' if swarm_gpu_agent_is_fit else lookup('ansible.builtin.template', 'trial.j2') | trim }}

# A node that is as it was is no reason to keep the agent from the others. The summary fails it.
- name: Check that a task gets its GPU
  ansible.builtin.fail:
    msg: "{{ swarm_gpu_agent_unfit }}"
  when:
    - swarm_gpu_agent_unfit is truthy
    - not (is_as_it_was and swarm_gpu_agent_summary_follows | default(false))
  vars:
    is_as_it_was: >-
      {{ not (swarm_gpu_agent_was_drained or swarm_gpu_agent_owed)
         and (not swarm_gpu_agent_is_replaced
              or swarm_gpu_agent_earlier_diagnosis.trial == swarm_gpu_agent_diagnosis.trial) }}
