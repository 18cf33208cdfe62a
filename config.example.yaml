# swarm-gpu-agent reads /etc/swarm-gpu-agent/config.yaml. Every value here is the default,
# so keep only what you change. `swarm-gpu-agent config check` validates the file.

resource_kind: null        # the kind that this node already advertises, else NVIDIA-GPU

gpus:
  exclude: []              # full UUIDs, from `nvidia-smi -L`, that nobody is offered

advertise:
  write: true              # false: another tool owns daemon.json, so only compare
  restart_docker: never    # or when-idle: no running container, and not a manager

verify:
  interval: 1s             # how often GPU use is read
  resync: 15s              # how often containers are listed and their reach is checked
  unreserved: warn         # or allow: report unreserved use only on an assigned GPU
  exempt: []
  # exempt:
  #   - service: monitoring_*
  #   - image: "*/gpu-burn"
  #   - label: team=ops
  #   - process: ollama

docker:
  socket: /var/run/docker.sock
  unit: docker.service
  daemon_json: null        # the file that dockerd's flags name, else /etc/docker/daemon.json
  timeout: 5s

nvml:
  timeout: 10s             # for one reading
  open_timeout: 30s        # for the first, which may have to wake the GPUs

paths:
  state: /var/lib/swarm-gpu-agent
  run: /run/swarm-gpu-agent
