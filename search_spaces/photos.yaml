# yaml-language-server: $schema=spec.schema.json
# A residual network with a grid of latents, on patches of two color photographs. Needs no download.
# For your own images, `python -m sweep.init DIRECTORY` writes a spec with ranges for their size.
data: photo-patches
trials: 6
epochs: 27
space:
  network: resnet
  likelihood: gaussian # or logistic, for the lowest bits per dimension
  z_dim: [128, 256, 512] # 4 to 8 channels in the latent grid
  hidden: [128, 256] # the convolutions have hidden / 4 channels
  lr: {low: 2e-3, high: 1.5e-2, log: true}
  augment: [none, flip+shift]
