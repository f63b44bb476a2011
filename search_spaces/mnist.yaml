# yaml-language-server: $schema=spec.schema.json
# The sweep of beta.yaml on all of MNIST: 54,000 training images and 6,000 validation images.
# Downloads 11 MB the first time.
data: mnist
objective: elbo # ranks trials by the validation -ELBO, which weights the KL by 1 for every training beta
trials: 24
epochs: 27 # the maximum per trial; ASHA stops weak trials earlier
seed: 0
space:
  beta: {low: 0.25, high: 4, log: true}
  z_dim: [2, 4, 8, 16, 32, 64]
  hidden: [128, 256, 512]
  lr: {low: 5e-4, high: 1e-2, log: true}
resources:
  gpus: auto # or a fraction of a GPU: 0.25 runs four trials per GPU
