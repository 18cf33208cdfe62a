---
# Before the node is touched: on Docker 20.10, any update of it can evict a GPU task.
- name: Look for obstacles
  ansible.builtin.import_tasks: find_obstacles.yml

- name: Keep new tasks away
  when: swarm_gpu_agent_pending is falsy
  block:
    - name: Ask a manager for the node's availability
      ansible.builtin.command: >-
        docker node inspect --format={{ '{{.Spec.Availability}}' }} {{ swarm_gpu_agent_node.id }}
      delegate_to: "{{ swarm_gpu_agent_manager }}"
      register: swarm_gpu_agent_availability
      changed_when: false

    - name: Owe it back, unless the node is out of service already
      ansible.builtin.set_fact:
        swarm_gpu_agent_owed: "{{ swarm_gpu_agent_owed or swarm_gpu_agent_availability.stdout }}"
      when: swarm_gpu_agent_availability.stdout != 'drain'

    - name: Record that, in case the node fails or the rollout is cut off
      ansible.builtin.copy:
        content: "{{ swarm_gpu_agent_owed }}\n"
        dest: "{{ swarm_gpu_agent_drain_record }}"
        mode: "0644"
      when: swarm_gpu_agent_availability.stdout != 'drain'

    - name: Pause the node
      ansible.builtin.command: docker node update --availability=pause {{ swarm_gpu_agent_node.id }}
      delegate_to: "{{ swarm_gpu_agent_manager }}"
      changed_when: true
      when: swarm_gpu_agent_availability.stdout == 'active'

    - name: Look for work that has arrived since
      ansible.builtin.include_tasks: find_obstacles.yml
      when: swarm_gpu_agent_availability.stdout == 'active'

- name: Work on the drained node
  when: swarm_gpu_agent_pending is falsy
  block:
    - name: Drain the node
      ansible.builtin.command: docker node update --availability=drain {{ swarm_gpu_agent_node.id }}
      delegate_to: "{{ swarm_gpu_agent_manager }}"
      changed_when: true
      when: swarm_gpu_agent_availability.stdout != 'drain'

    - name: Note the drain
      ansible.builtin.set_fact:
        swarm_gpu_agent_was_drained: true

    - name: Wait for these tasks to leave
      ansible.builtin.command: docker ps --filter=is-task=true --format={{ '{{.Names}}' }}
      register: swarm_gpu_agent_tasks
      changed_when: false
      until: swarm_gpu_agent_tasks.rc == 0 and swarm_gpu_agent_tasks.stdout == ''
      retries: "{{ swarm_gpu_agent_timeout | int // 2 + 1 }}"
      delay: 2

    - name: Take doctor's safe steps
      ansible.builtin.command: "{{ swarm_gpu_agent_command }} doctor --fix --json"
      register: swarm_gpu_agent_fixed
      changed_when: true
      failed_when: swarm_gpu_agent_fixed.stdout is falsy
      when: swarm_gpu_agent_fixes != []

    - name: Restart or reload dockerd, if it needs that
      ansible.builtin.command: >-
        {{ swarm_gpu_agent_command }} sync --restart-docker --keep-quorum --json
        {{ '' if swarm_gpu_agent_allow_interruption | bool else '--if-idle' }}
      register: swarm_gpu_agent_restarted
      changed_when: >-
        swarm_gpu_agent_restarted.rc == 0
        and (swarm_gpu_agent_restarted.stdout | from_json).changes != []
      # Managers that share a batch take turns, so each counts the others as they then are.
      throttle: "{{ 1 if swarm_gpu_agent_node.manages else 0 }}"

    - name: Take the steps that had to wait for that
      ansible.builtin.command: "{{ swarm_gpu_agent_command }} doctor --fix --json"
      register: swarm_gpu_agent_fixed
      changed_when: true
      failed_when: swarm_gpu_agent_fixed.stdout is falsy
      when: swarm_gpu_agent_fix | bool and swarm_gpu_agent_restarted is changed

    - name: Check that the agent is ready again
      ansible.builtin.import_tasks: readiness.yml
