# yaml-language-server: $schema=spec.schema.json
# Maps the rate-distortion frontier. Trials compete only within their beta group, so each beta gets a trained model.
# Needs no download. Afterwards: python -m sweep.generate --beta 3
data: mnist-5k
objective: frontier
trials: 25
epochs: 27
space:
  beta: [0.25, 0.5, 1, 1.7, 3, 5, 8]
  z_dim: [2, 4, 8, 16, 32, 64]
  hidden: [128, 256, 512]
  lr: {low: 5e-4, high: 1e-2, log: true}
