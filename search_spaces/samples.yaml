# yaml-language-server: $schema=spec.schema.json
# Tunes for the quality of generated digits. Needs no download.
data: mnist-5k
objective: samples # the Frechet distance to the validation images, in the feature space of a small classifier
trials: 24
epochs: 27
space:
  beta: {low: 0.125, high: 4, log: true}
  z_dim: [4, 8, 16, 32, 64]
  hidden: [256, 512]
  lr: {low: 1e-3, high: 1e-2, log: true}
