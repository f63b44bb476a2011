# yaml-language-server: $schema=spec.schema.json
# The textbook VAE, with every optimization of the default training recipe disabled.
# docs/training.md compares its training loss with the reference curve.
data: mnist
validation: test # trains on all 60,000 training images
epochs: 60
asha: false
space:
  network: mlp
  hidden: 256
  z_dim: 16
  beta: 1
  optimizer: adam
  lr: 1e-3
  batch_size: 50
  precision: float32
  weight_decay: 0
  warmup_steps: 0
  average_weights: false
  centre_inputs: false
  start_at_mean: false
