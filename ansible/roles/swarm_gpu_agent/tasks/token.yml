---
# The nodes keep the token and the controller does not, so a rollout from anywhere finds the same.
- name: Find the fleet's token, or make the first
  become: true
  vars:
    of_batch: >-
      {{ ansible_play_batch | map('extract', hostvars, ['swarm_gpu_agent_own_token', 'results'])
         | select('defined') | flatten }}
    asked: "{{ of_batch | map(attribute='item') | list }}"
    managers: "{{ groups.swarm_managers | default([]) | reject('in', asked) | list }}"
    others: "{{ groups.gpu_nodes | default([]) | reject('in', asked + managers) | list }}"
    readings: >-
      {{ [of_batch, swarm_gpu_agent_managers_tokens.results | default([]),
          swarm_gpu_agent_others_tokens.results | default([])] | flatten }}
    answers: "{{ readings | selectattr('rc', 'defined') | selectattr('rc', 'eq', 0) | list }}"
    silent: "{{ readings | reject('in', answers) | map(attribute='item') | list }}"
    held: "{{ answers | selectattr('stdout') | list }}"
    garbled: "{{ held | selectattr('stdout', 'search', '\\s') | map(attribute='item') | list }}"
    camps: "{{ held | groupby('stdout') | map('last') | map('map', attribute='item') | map('join', ', ') | list }}"
  block:
    - name: Read the node's token
      ansible.builtin.command: &read
        argv:
          - sh
          - -c
          # Each word on a line, without any byte order mark.
          - test ! -s "$0" || LC_ALL=C grep --text --only-matching '[!-~]*' "$0"
          - "{{ swarm_gpu_agent_token_file }}"
      loop: ["{{ inventory_hostname }}"]
      register: swarm_gpu_agent_own_token
      check_mode: false
      changed_when: false
      failed_when: false
      no_log: true

    - name: Read that of each manager that this run leaves out
      ansible.builtin.command: *read
      loop: "{{ managers }}"
      delegate_to: "{{ item }}"
      register: swarm_gpu_agent_managers_tokens
      run_once: true  # noqa: run-once[task]
      ignore_unreachable: true
      ignore_errors: true  # Or run_once makes an unreachable host end the play all the same.
      check_mode: false
      changed_when: false
      failed_when: false
      no_log: true

    - name: If none has one, ask the rest of the fleet
      ansible.builtin.command: *read
      loop: "{{ [] if held else others }}"
      delegate_to: "{{ item }}"
      register: swarm_gpu_agent_others_tokens
      run_once: true  # noqa: run-once[task]
      ignore_unreachable: true
      ignore_errors: true  # Or run_once makes an unreachable host end the play all the same.
      check_mode: false
      changed_when: false
      failed_when: false
      no_log: true

    - name: Stop unless there is one token, or surely none
      ansible.builtin.fail:
        msg: "{{ lookup('ansible.builtin.template', 'token_trouble.j2') | trim }}"
      run_once: true  # noqa: run-once[task]
      when: garbled != [] or camps | length > 1 or (silent != [] and held == [])

    - name: Take that token, or make one
      ansible.builtin.set_fact:
        swarm_gpu_agent_token: >-
          {{ held[0].stdout if held
             else lookup('ansible.builtin.password', '/dev/null', chars=['ascii_letters'], length=48) }}
      run_once: true  # noqa: run-once[task]
      no_log: true
