---
galaxy_info:
  author: swarm-gpu-agent
  description: Installs, upgrades and removes swarm-gpu-agent without taking the swarm down
  license: As the swarm-gpu-agent project
  min_ansible_version: "2.16"
  platforms:
    - name: Debian
    - name: Ubuntu
dependencies: []
