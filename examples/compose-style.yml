# Compose's way to ask for a GPU, which a stack rejects. To see what to write instead:
#   swarm-gpu-agent stack check examples/compose-style.yml
services:
  train:
    image: pytorch/pytorch
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 2
              capabilities: [gpu]
