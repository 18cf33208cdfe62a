# swarm-gpu-agent reads /etc/swarm-gpu-agent/config.yaml. Every value here is the default,
# so keep only what you change. `swarm-gpu-agent config check` validates the file.

resource_kind: null        # the kind that this node already advertises, else NVIDIA-GPU

gpus:
  kinds: {}                # such as {H100: {model: "*H100*"}, BIG: {min_memory: 70GiB}}; the first match wins
  exclude: []              # full UUIDs, from `nvidia-smi -L`, that nobody is offered
  lease: []                # UUIDs kept from Swarm, for GPU_LEASE; or all
  replicas: 1              # Swarm tasks for each GPU; above 1 needs the gate

mig:
  resource_kind: null      # a kind of their own for MIG instances; else that of whole GPUs

advertise:
  values: uuids            # or count: Swarm gets a number, and the gate picks the GPUs
  labels: false            # true: engine labels describe the GPUs, for constraints
  write: true              # false: another tool owns daemon.json, so only compare
  restart_docker: never    # or when-idle: no running container, and not a manager

verify:
  interval: 1s             # how often GPU use is read
  resync: 15s              # how often containers are listed and their reach is checked
  unreserved: warn         # or allow: report it only on an assigned GPU; or deny, with the gate
  exempt: []
  # exempt:
  #   - service: monitoring_*
  #   - image: "*/gpu-burn"
  #   - label: team=ops
  #   - process: ollama

respond:
  action: alert            # or dry-run, or restart; read docs/responding.md first
  grace: 30s               # how long drift must last
  codes: [wrong-gpu, unreachable]   # also possible: over-exposed, double-booked
  plain_containers: false  # true: restart drifting containers outside Swarm too
  replacement_timeout: 2m  # how long to wait for a replacement to come to this node
  budget:
    per_service: 3
    per_node: 10
    window: 1h

gate:
  enabled: auto            # on wherever the node can run it; or true, or false
  placement: swarm         # or topology: the best-linked free GPUs, whatever Swarm picked
  path: /usr/local/lib/swarm-gpu-agent/gate
  next_runtime: null       # the NVIDIA runtime that daemon.json registers
  wait: 2m                 # for a GPU, when no manager's agent says more

health:
  interval: 30s            # how often the GPUs' health is read
  cuda_test: true          # of free GPUs: at the start, and after a crash or a fault
  # Those that mean a hardware fault, by NVIDIA's catalogue.
  xids: [46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 144, 145, 146, 147, 148, 149, 150, 154, 155, 156, 158]

jobs:
  keep: 7d                 # how long an ended job and its output stay

usage:
  idle_after: off          # such as 2h: a held GPU that does no work for that long raises idle-reservation
  owner_label: owner       # the label, of a container or its service, that names who is responsible
  keep: 90d                # how far back `history` and `usage` reach

alerts:
  webhooks: []
  # webhooks:
  #   - url_file: /etc/swarm-gpu-agent/chat.url
  #     format: slack
  #   - url: https://ops.example.com/hooks/gpu
  #     headers_file: /etc/swarm-gpu-agent/ops.headers
  alertmanagers: []
  # alertmanagers:
  #   - url: http://alertmanager.example.com:9093
  group_wait: 5s           # findings that open this close together share a message
  resolve_after: 15s       # a finding that returns within this time never resolved

metrics:
  listen: 127.0.0.1:29835  # 0.0.0.0:29835 for a Prometheus elsewhere; off for none

cluster:
  listen: swarm            # TLS on this node's Swarm address, for the other agents; or off
  port: 29835              # the same on every node
  token_file: null         # for users of `cluster` commands who are not on a manager
  withhold: true           # on managers: keep Swarm from booking faulty and cordoned GPUs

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
  kernel_log: /dev/kmsg
