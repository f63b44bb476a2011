# The spec of this sweep, with its overrides.
name: sampler
data: ./../../patterns.npy
validation: holdout
objective: elbo
seeds: 1
search: tpe
trials: 1
epochs: 12
seed: 0
space:
  lr: {low: 0.01, high: 0.02}
  beta: 0.01
  z_dim: 16
  hidden: 8
  depth: 1
  network: resnet
  latents: grid
  optimizer: adam
  batch_size: 16
  precision: float32
asha: {grace_epochs: auto, reduction: 3}
sampler_steps: 150
test_draws: auto
resources: {cpus: 1.0, gpus: auto, concurrency: 1}
