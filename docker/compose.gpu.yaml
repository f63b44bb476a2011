# Gives the worker the host's GPUs, and a torch that can use them. The host needs the NVIDIA Container Toolkit.
services:
  worker:
    image: vae-sweep-cuda
    build: {context: .., dockerfile: docker/Dockerfile, args: {TORCH_INDEX: ""}}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
