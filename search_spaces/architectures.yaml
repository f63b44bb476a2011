# yaml-language-server: $schema=spec.schema.json
# Compares a fully connected and a convolutional network, each with its own ranges. Needs no download.
data: mnist-5k
trials: 12
epochs: 9
space:
  z_dim: [8, 16, 32]
  lr: {low: 1e-3, high: 1e-2, log: true}
  network:
    mlp:
      hidden: [256, 512]
      depth: [1, 2, 3]
    conv:
      hidden: [64, 128, 256] # the convolutions have hidden / 8 and hidden / 4 channels
      depth: [1, 2]
