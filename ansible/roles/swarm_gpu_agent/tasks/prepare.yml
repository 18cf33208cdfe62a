---
- name: Look at the node
  ansible.builtin.script:
    cmd: >-
      survey.py {{ swarm_gpu_agent_command }} {{ swarm_gpu_agent_home }}
      {{ '--no-driver' if swarm_gpu_agent_only_manages else '' }}
    executable: "{{ swarm_gpu_agent_python }}"
  register: swarm_gpu_agent_survey
  become: true
  check_mode: false
  changed_when: false

- name: Assert that the node can run the agent
  ansible.builtin.assert:
    that: swarm_gpu_agent_node.problems == []
    fail_msg: "{{ swarm_gpu_agent_node.problems | join(' ') }}"
    quiet: true

- name: Ask a manager about the node
  ansible.builtin.command: >-
    docker node inspect --format={{ '{{.Spec.Availability}}' }} {{ swarm_gpu_agent_node.id }}
  delegate_to: "{{ swarm_gpu_agent_manager }}"
  register: swarm_gpu_agent_known
  become: true
  check_mode: false
  changed_when: false
  failed_when: false

- name: Assert that the manager knows the node
  ansible.builtin.assert:
    that: swarm_gpu_agent_known.rc == 0
    fail_msg: >-
      {{ swarm_gpu_agent_manager }} cannot manage this node:
      {{ swarm_gpu_agent_known.stderr | default(swarm_gpu_agent_known.msg) }}
      List this swarm's managers in the group swarm_managers, or set swarm_gpu_agent_manager.
    quiet: true

- name: Gather the wheels for the node's Python, on the controller
  ansible.builtin.command:
    argv:
      - "{{ ansible_playbook_python }}"
      - "{{ role_path }}/files/gather.py"
      - --source={{ swarm_gpu_agent_source }}
      - --constraints={{ swarm_gpu_agent_constraints }}
      - --cache={{ swarm_gpu_agent_cache }}
      - --python={{ swarm_gpu_agent_node.python }}
      - --machine={{ swarm_gpu_agent_node.machine }}
      - --glibc={{ swarm_gpu_agent_node.glibc }}
  delegate_to: localhost
  vars:
    ansible_become: false
  register: swarm_gpu_agent_gathered
  check_mode: false
  changed_when: false

- name: Settle the cluster's token
  ansible.builtin.include_tasks: token.yml
  when: swarm_gpu_agent_token_file is truthy
