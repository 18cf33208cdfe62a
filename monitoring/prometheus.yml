# For a Prometheus on a Swarm manager. Each agent must serve metrics on its Swarm address.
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
    # The agent of a manager lists every node here, even one without an agent; the rules ignore
    # those. For a Prometheus in a container, mount the folder.
    file_sd_configs:
      - files: [/run/swarm-gpu-agent-targets/*.json]
        refresh_interval: 1m
