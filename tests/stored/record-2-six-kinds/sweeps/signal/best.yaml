# Trains trial 1 again, to its best epoch.
name: signal-best
data: {source: ./../../signal.npy, kind: signal, test_share: 0.1}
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
  hidden: 8
  depth: 1
  network: resnet
  latents: auto
  widen: true
  likelihood: gaussian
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
  optimizer: adam
  lr: 0.009603522990076803
  batch_size: 16
  double_batch_after: 0
  weight_decay: 0.02
  warmup_steps: 50
  average_weights: true
  centre_inputs: true
  start_at_mean: true
  precision: float32
sampler_steps: auto
test_draws: auto
resources: {cpus: 1.0, gpus: auto, concurrency: auto}
asha: false
