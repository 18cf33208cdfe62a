---
- name: Put the release beside the one in use
  when: not swarm_gpu_agent_is_staged
  block:
    - name: Copy the wheels
      ansible.builtin.copy:
        src: "{{ swarm_gpu_agent_bundle.archive }}"
        dest: "{{ swarm_gpu_agent_release | dirname }}/"
        mode: "0644"
        directory_mode: "0755"
      diff: false

    - name: Install them in a virtual environment of their own
      ansible.builtin.script:
        cmd: releases.py stage {{ swarm_gpu_agent_release }}
        executable: "{{ swarm_gpu_agent_python }}"
      changed_when: true

- name: Make the config's folder
  ansible.builtin.file:
    path: "{{ swarm_gpu_agent_config_file | dirname }}"
    state: directory
    mode: u+rwx  # Someone may have closed it to others.

- name: Give the node the cluster's token, if it has none
  ansible.builtin.copy:
    content: "{{ swarm_gpu_agent_token }}\n"
    dest: "{{ swarm_gpu_agent_token_file }}"
    owner: root
    mode: "0600"
    force: false
  diff: false
  no_log: true
  when:
    - swarm_gpu_agent_token_file is truthy
    - swarm_gpu_agent_own_token.results[0].stdout is falsy

- name: Write the config, if the new release accepts it
  ansible.builtin.template:
    src: config.yaml.j2
    dest: "{{ swarm_gpu_agent_config_file }}"
    mode: "0600"
    backup: true
    validate: "{{ swarm_gpu_agent_release_command }} --config %s config check"
  register: swarm_gpu_agent_config_write

# One rename. The units name this link, so they need no change, and systemd no reload.
- name: Switch to the release
  ansible.builtin.file:
    path: "{{ swarm_gpu_agent_command }}"
    src: "{{ swarm_gpu_agent_release_command }}"
    state: link
    force: true
    follow: false
  register: swarm_gpu_agent_switch
  when: swarm_gpu_agent_node.command_target != swarm_gpu_agent_release_command
