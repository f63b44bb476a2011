# Trains trial 1 again, to its best epoch.
name: counts-best
data: {source: ./../../counts.h5ad, batch: donor}
validation: holdout
objective: elbo
seeds: 1
search: tpe
trials: auto
epochs: 2
seed: 0
space:
  beta: 1.0
  z_dim: 2
  hidden: 4
  depth: 1
  network: resmlp
  latents: auto
  widen: true
  likelihood: negative_binomial
  prior: normal
  loss: beta
  tc_weight: 5.0
  mmd_weight: 100.0
  iwae_draws: 5
  conditional: false
  binarise: false
  augment: none
  kl_warmup_epochs: 0
  extra_beta: 0.0
  extra_beta_steps: 400
  free_bits: 0.0
  optimizer: soap
  lr: 0.003
  batch_size: 16
  double_batch_after: 0
  weight_decay: 0.02
  warmup_steps: 10
  average_weights: true
  centre_inputs: true
  start_at_mean: true
  precision: float32
sampler_steps: auto
test_draws: auto
resources: {cpus: 1.0, gpus: auto, concurrency: auto}
asha: false
