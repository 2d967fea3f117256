# Gives both services an NVIDIA GPU. It needs the NVIDIA Container Toolkit:
#   docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up -d
x-gpu: &gpu
  image: foldline:0.2.0-gpu
  build: {args: {GPU: "1"}}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  schedule: *gpu
  serve: *gpu
