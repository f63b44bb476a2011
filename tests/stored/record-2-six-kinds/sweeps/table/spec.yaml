# The spec of this sweep, with its overrides.
name: table
data: ./../../table.csv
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
  hidden: 4
  depth: 1
  batch_size: 16
  precision: float32
  network: resmlp
  beta: 0.5
  prior: mixture
  double_batch_after: 0
asha: {grace_epochs: auto, reduction: 3}
sampler_steps: auto
test_draws: auto
resources: {cpus: 1.0, gpus: auto, concurrency: 1}
