# yaml-language-server: $schema=spec.schema.json
# Which beta, latent size, width and learning rate model handwritten digits best?
# Needs no download.
data: mnist-5k
objective: elbo # ranks every trial with beta 1, whatever it trained with
trials: 24
epochs: 27 # the most that a trial trains; ASHA stops the weak ones sooner
seed: 0
space:
  beta: {low: 0.25, high: 4, log: true}
  z_dim: [2, 4, 8, 16, 32, 64]
  hidden: [128, 256, 512]
  lr: {low: 5e-4, high: 1e-2, log: true}
resources:
  gpus: auto # or a share of a GPU: 0.25 puts four trials on each
