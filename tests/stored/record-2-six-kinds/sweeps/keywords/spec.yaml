# The spec of this sweep, with its overrides.
name: keywords
data: ./../../images.npy
validation: holdout
objective: elbo
seeds: 1
search: tpe
trials: 2
epochs: 2
seed: 0
space:
  width: [3, 4]
  z_dim: 2
  network: my_nets:build
  optimizer: adam
  batch_size: 16
  precision: float32
  decoder_output: 0.5
  prior: tanh
asha: {grace_epochs: auto, reduction: 3}
sampler_steps: auto
test_draws: auto
resources: {cpus: 1.0, gpus: auto, concurrency: 1}
code: ./code
