data: patterns.npy
sampler_steps: 150
trials: 1
epochs: 12
resources: {cpus: 1, concurrency: 1}
space:
  precision: float32
  batch_size: 16
  network: resnet
  optimizer: adam
  hidden: 8
  depth: 1
  z_dim: 16
  latents: grid
  beta: 0.01
  lr: {low: 0.01, high: 0.02}
