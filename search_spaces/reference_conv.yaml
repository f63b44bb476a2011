# yaml-language-server: $schema=spec.schema.json
# The textbook convolutional VAE, with a two-dimensional latent space and 550,629 parameters.
data: mnist
epochs: 10
asha: false
space:
  network: conv
  hidden: 256 # 32 and 64 channels
  z_dim: 2
  beta: 0.392 # 784 x 5e-4: the textbook loss is the mean over 784 pixels plus 5e-4 times the KL
  optimizer: adam
  lr: 1e-3
  batch_size: 16
  precision: float32
  weight_decay: 0
  warmup_steps: 0
  average_weights: false
  centre_inputs: false
  start_at_mean: false
