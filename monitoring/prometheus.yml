# For a Prometheus on a Swarm manager. Each agent must listen on its Swarm address, port 29835.
# docs/alerts.md has the rest.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: [alertmanager.example.com:9093]

scrape_configs:
  - job_name: swarm-gpu-agent  # the rules and the dashboard use this name
    # Every node is a target, even one without an agent; the rules ignore those. Only a node
    # label could tell them apart, and on Docker 20.10 changing one evicts running GPU tasks.
    dockerswarm_sd_configs:
      - host: unix:///var/run/docker.sock
        role: nodes
        port: 29835
    relabel_configs:
      # The same `node` as on the alerts that the agent itself sends to Alertmanager.
      - source_labels: [__meta_dockerswarm_node_hostname]
        target_label: node
      # Swarm can report 0.0.0.0 for a manager, so use the address that it advertises.
      - source_labels: [__meta_dockerswarm_node_manager_address]
        regex: (.+):\d+
        replacement: $1:29835
        target_label: __address__
