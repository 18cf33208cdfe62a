---
- name: Sum up
  when: not ansible_check_mode
  vars:
    nodes: "{{ ansible_play_hosts | map('extract', hostvars) | list }}"
    gpu_nodes: "{{ ansible_play_hosts | select('in', groups.gpu_nodes | default(ansible_play_hosts)) | list }}"
    asker: "{{ ansible_play_hosts | select('in', groups.swarm_managers | default([])) | first | default(swarm_gpu_agent_manager) }}"
  block:
    - name: List the nodes that need more
      ansible.builtin.debug:
        msg: "{{ lookup('ansible.builtin.template', 'summary.j2').splitlines() }}"
      when: inventory_hostname == ansible_play_hosts | first

    - name: Check that `cluster status` hears from each node
      ansible.builtin.script:
        cmd: >-
          manager.py hears {{ swarm_gpu_agent_timeout }} {{ swarm_gpu_agent_command }}
          {{ gpu_nodes | map('extract', hostvars, ['swarm_gpu_agent_survey', 'stdout_lines'])
             | map('last') | map('from_json') | map(attribute='id') | join(' ') }}
        executable: python3
      delegate_to: "{{ asker }}"
      become: true
      register: swarm_gpu_agent_heard
      changed_when: false
      when: inventory_hostname == ansible_play_hosts | first

    - name: Say if that manager has yet to be set up
      ansible.builtin.debug:
        msg: "`cluster status` does not work on {{ asker }} yet. Roll out to it too."
      when:
        - swarm_gpu_agent_heard is not skipped
        - not (swarm_gpu_agent_heard.stdout_lines | last | from_json).is_set_up

    - name: Fail each node that did not pass its trial
      ansible.builtin.fail:
        msg: "{{ swarm_gpu_agent_unfit }}\nIt was like that before, so its availability is unchanged."
      when: swarm_gpu_agent_unfit | default('') is truthy
