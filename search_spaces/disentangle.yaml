# yaml-language-server: $schema=spec.schema.json
# Searches for disentangled latents. The KL weight is annealed from high to low, so latents become active one by one.
data: shapes
objective: mig
metrics: [dci, udr]
seeds: 3 # MIG varies widely between seeds
trials: 8
epochs: 18
space:
  loss: tc
  beta: {low: 0.05, high: 1, log: true}
  tc_weight: {low: 0.2, high: 4, log: true}
  extra_beta: {low: 20, high: 32, log: true}
  network: resmlp
  hidden: 128
  z_dim: 10
  double_batch_after: 0
