---
- name: Record the node's availability, in case the rollout is cut off
  ansible.builtin.copy:
    content: "{{ swarm_gpu_agent_availability }}\n"
    dest: "{{ swarm_gpu_agent_drain_record }}"
    mode: "0644"

- name: Restart dockerd on a drained node
  block:
    - name: Keep new tasks away
      ansible.builtin.command: docker node update --availability=pause {{ swarm_gpu_agent_node.id }}
      delegate_to: "{{ swarm_gpu_agent_manager }}"
      changed_when: true
      when: swarm_gpu_agent_availability == 'active'

    - name: Look for work that has arrived since
      ansible.builtin.include_tasks: find_work.yml
      when: not swarm_gpu_agent_allow_interruption | bool

    - name: Go ahead
      when: swarm_gpu_agent_pending is falsy
      block:
        - name: Drain the node
          ansible.builtin.command: >-
            docker node update --availability=drain {{ swarm_gpu_agent_node.id }}
          delegate_to: "{{ swarm_gpu_agent_manager }}"
          changed_when: true

        - name: Restart dockerd once the tasks have left
          ansible.builtin.script:
            cmd: >-
              restart.py restart {{ swarm_gpu_agent_command }} {{ swarm_gpu_agent_timeout }}
              {{ 'tasks' if swarm_gpu_agent_allow_interruption | bool else 'all' }}
            executable: "{{ swarm_gpu_agent_python }}"
          changed_when: true

        - name: Check that the agent is ready again
          ansible.builtin.import_tasks: readiness.yml
  always:
    - name: Undrain
      ansible.builtin.import_tasks: undrain.yml
