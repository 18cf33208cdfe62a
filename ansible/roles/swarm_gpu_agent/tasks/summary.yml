---
- name: List the nodes that need more
  ansible.builtin.debug:
    msg: "{{ lookup('ansible.builtin.template', 'summary.j2').splitlines() }}"
  when:
    - inventory_hostname == ansible_play_hosts | first
    - not ansible_check_mode
