# The spec of this sweep, with its overrides.
name: pruned
data: ./../../images.npy
validation: holdout
objective: elbo
seeds: 1
search: tpe
trials: 6
epochs: 2
seed: 0
space:
  lr: {low: 0.001, high: 0.1, log: true}
  z_dim: 2
  hidden: 2
  depth: 1
  network: mlp
  optimizer: adam
  batch_size: 16
  precision: float32
sampler_steps: auto
test_draws: auto
resources: {cpus: 1.0, gpus: auto, concurrency: 1}
asha: false
