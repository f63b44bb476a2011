# The spec of this sweep, with its overrides.
name: signal
data: {source: ./../../signal.npy, kind: signal, test_share: 0.1}
validation: holdout
objective: elbo
seeds: 1
search: tpe
trials: 1
epochs: 2
seed: 0
space:
  lr: {low: 0.003, high: 0.01}
  z_dim: 2
  hidden: 8
  depth: 1
  optimizer: adam
  batch_size: 16
  precision: float32
  network: resnet
asha: {grace_epochs: auto, reduction: 3}
sampler_steps: auto
test_draws: auto
resources: {cpus: 1.0, gpus: auto, concurrency: 1}
