# Two tasks with one GPU each. Each prints the GPUs that it can see, then waits.
#   docker stack deploy --compose-file examples/stack.yml gpu-check
version: "3.8"

services:
  probe:
    image: ${IMAGE:-nvidia/cuda:12.4.1-base-ubuntu22.04}
    command: [sh, -c, "nvidia-smi -L; trap 'exit 0' TERM; sleep 86400 & wait"]
    networks: [host]
    deploy:
      replicas: 2
      resources:
        reservations:
          generic_resources:
            - discrete_resource_spec:
                kind: NVIDIA-GPU
                value: 1

# The check needs no network of its own.
networks:
  host:
    external: true
